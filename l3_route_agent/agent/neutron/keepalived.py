"""Writes one router's keepalived configuration, and has keepalived read it."""

import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from neutron.agent.l3 import ha_router
from neutron.agent.linux import keepalived
from neutron_lib.utils import file

from l3_route_agent.agent.neutron import compat
from l3_route_agent.agent.timers import Debouncer, Timers
from l3_route_agent.dataplane import ruleset
from l3_route_agent.model import ip, routes
from l3_route_agent.model.kernel import Address, Route

# It exists from a change of the configuration until keepalived has been told, so that
# an agent which stops in between leaves no standby with the old one.
_RELOAD_DUE = "reload-due"
# keepalived announces each address this many times in a row, and traffic queues behind
# them. We allow it a burst that is well within a tap device's queue.
_USUAL_REPEATS = 5
_BURST_FRAMES = 250
# By then a new keepalived could have become active.
_ADVERTS_TO_START = 5
_SCRIPT = "notify.sh"
# keepalived gives it the kind and the name of what has changed, and the new state.
_SCRIPT_TEXT = """case $3 in
BACKUP | FAULT | STOP) exec {on_standby} ;;
MASTER) {on_active} ;;
esac
"""


class _VirtualRoute(keepalived.KeepalivedVirtualRoute):
    def __init__(self, route: Route) -> None:
        prefix, (leg,) = route.prefix, route.legs
        super().__init__(
            str(prefix),
            ip.show(leg.nexthop) if leg.nexthop else None,
            leg.device,
            scope=None if leg.nexthop else "link",
        )
        self._metric = (
            route.metric if route.metric != routes.static_metric(prefix) else 0
        )

    def build_config(self) -> str:
        return str(super().build_config()) + f" metric {self._metric}" * bool(
            self._metric
        )


class Keepalived:
    """Neutron's process monitor calls ``active`` and ``enable``."""

    def __init__(
        self, manager: Any, instance: Any, timers: Timers, on_active: str
    ) -> None:
        """It runs the shell's line ``on_active`` once it has added the addresses."""
        self._manager = manager
        self._instance = instance
        self._reload = Debouncer(timers, self._reload_when_allowed)
        # Reloads that come closer together can make the active node yield.
        self._spacing = instance.advert_int * ha_router.THROTTLER_MULTIPLIER
        self._marker = Path(manager.get_full_config_file_path(_RELOAD_DUE))
        self._script = manager.get_full_config_file_path(_SCRIPT)
        text = _SCRIPT_TEXT.format(
            on_standby=ruleset.ENTER_STANDBY, on_active=on_active
        )
        file.replace_file(self._script, text)
        self._lock = threading.RLock()
        self._content: object = None
        self._next_reload = self._starting_until = 0.0
        self._stopped = False
        compat.VRRP_CONFIG.set(instance, self._build_config)

    @property
    def active(self) -> bool:
        return bool(self._manager.get_process().active)

    @property
    def is_starting(self) -> bool:
        return time.monotonic() < self._starting_until

    def enable(self) -> None:
        with self._lock:
            if self._stopped:
                return
            if not self.active:
                seconds = _ADVERTS_TO_START * self._instance.advert_int
                self._starting_until = time.monotonic() + seconds
            # The manager's own method would sleep, or drop the call.
            keepalived.KeepalivedManager.spawn(self._manager)
            self._next_reload = time.monotonic() + self._spacing
            self._marker.unlink(missing_ok=True)

    def configure(
        self,
        addresses: Iterable[Address],
        virtual_routes: Iterable[Route],
        priority: int,
    ) -> None:
        """A running keepalived gets it now, or as soon as it may be reloaded."""
        content = tuple(addresses), tuple(virtual_routes), priority
        with self._lock:
            if content == self._content:
                return
            self._fill(*content)
            if (
                self._manager.config.get_config_str()
                != self._manager.get_conf_on_disk()
            ):
                self._marker.touch()
                compat.WRITE_KEEPALIVED_CONFIG(self._manager)
            self._content = content
            self._reload_when_allowed()

    def keep_running(self) -> None:
        with self._lock:
            if not self.active:
                self.enable()
            self._manager.process_monitor.register(
                self._manager.resource_id, keepalived.KEEPALIVED_SERVICE_NAME, self
            )

    @property
    def is_up_to_date(self) -> bool:
        return not self._marker.exists() and self.active

    @property
    def priority(self) -> int:
        return int(self._instance.priority)

    def stop(self) -> None:
        """It starts and reloads nothing after this."""
        with self._lock:
            self._stopped = True

    def _build_config(self) -> list[str]:
        *lines, end = keepalived.KeepalivedInstance.build_config(self._instance)
        lines.append(f'    notify "/bin/sh {self._script}" root')
        count = len(self._instance.vips)
        if count * _USUAL_REPEATS > _BURST_FRAMES:
            repeats = max(_BURST_FRAMES // count, 1)
            # The second is for when two standbys take over at once.
            lines += (
                f"    garp_{n}_repeat {repeats}" for n in ("master", "lower_prio")
            )
        return [*lines, end]

    def _fill(
        self,
        addresses: Iterable[Address],
        virtual_routes: Iterable[Route],
        priority: int,
    ) -> None:
        self._instance.priority = priority
        # As a whole: the instance's own method looks through all the others each time.
        self._instance.vips = [
            keepalived.KeepalivedVipAddress(
                f"{ip.show(address)}/{length}",
                device,
                "link" if ip.is_link_local_v6(address) else None,
                track=False,
            )
            for device, address, length in dict.fromkeys(addresses)
        ]
        gateways: list[_VirtualRoute] = []
        others: list[_VirtualRoute] = []
        for route in virtual_routes:
            # A gateway outside its subnet must be on-link before its default route.
            is_subnet = route.is_on_link and route.length < len(route.network) * 8
            (others if is_subnet else gateways).append(_VirtualRoute(route))
        self._instance.virtual_routes.gateway_routes = gateways
        self._instance.virtual_routes.extra_subnets = others

    def _reload_when_allowed(self) -> None:
        with self._lock:
            is_needed = self._marker.exists() and not self._stopped
            if self._reload.is_due or not (is_needed and self.active):
                return
            if (wait := self._next_reload - time.monotonic()) > 0:
                self._reload.request(wait)
                return
            try:
                self.enable()
            except Exception:
                self._reload.request(self._spacing)
                raise
