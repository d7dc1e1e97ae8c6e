"""Router advertisements, through Neutron's own radvd manager."""

import contextlib
import fcntl
import os
import pwd
import shlex
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from neutron.agent.linux import external_process, ra, utils
from oslo_log import log

from l3_route_agent.agent.neutron import compat, daemons
from l3_route_agent.dataplane import client
from l3_route_agent.model import ip
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.router import Port, Problem
from l3_route_agent.plan import owners
from l3_route_agent.plan.result import PassResult

LOG = log.getLogger(__name__)

# keepalived's script starts radvd at less cost than we do, and has this long for it.
_SCRIPT_SECONDS = 3
_LOCK_SECONDS = 20


class Radvd:
    """A standby has only the configuration, for ``start_line``."""

    def __init__(self, radvd: Any, conf: Any, router_id: str) -> None:
        self._radvd = radvd
        self._conf = conf
        self._ha_folder = os.path.join(conf.ha_confs_path, router_id)
        self._process = external_process.ProcessManager(
            conf, router_id, service=ra.RADVD_SERVICE_NAME, run_as_root=True
        )
        # The ports, and whether that was for a standby.
        self._configured: tuple[list[dict[str, Any]], bool] | None = None
        self._script_until: float | None = None

    def start_line(self) -> str:
        """For a shell in the namespace. Neutron's manager finds what it starts."""
        conf, process = self._conf, self._process
        path = utils.get_conf_file_name(conf.ra_confs, process.uuid, "radvd.conf")
        words = [ra.RADVD_SERVICE_CMD, "-C", path, "-p", process.get_pid_file_name()]
        words += "-m", "syslog"
        if conf.radvd_user != "root":
            words += "-u", conf.radvd_user or pwd.getpwuid(os.geteuid()).pw_name
        start = f"flock 9 && [ -e {shlex.quote(path)} ] && {shlex.join(words)} 9<&-"
        return f"{{ {start}; }} 9<{shlex.quote(self._ha_folder)} || true"

    def stop(self, process_monitor: Any) -> None:
        with self._script_excluded():
            daemons.stop_radvd(self._conf, self._process.uuid, process_monitor)

    def update(self, desired: Desired, result: PassResult, paused: bool) -> PassResult:
        """A failure is a problem, and the next pass tries again."""
        ports = {
            port.device: described
            for port in desired.router.interfaces
            if port.enabled and (described := _describe(port))["subnets"]
        }
        wanted = described_ports, standby = [*ports.values()], bool(result.standby)
        now = time.monotonic()
        is_promoted = not standby and self._configured == (described_ports, True)
        # A paused router gets no later pass.
        if ports and is_promoted and not paused:
            self._configured, self._script_until = wanted, now + _SCRIPT_SECONDS
        elif standby and self._process.active:
            # Also after a role that came and went between two passes.
            self._configured = None
        if wanted == self._configured and result.reset_devices.isdisjoint(ports):
            if self._script_until is None:
                return result
            if now < self._script_until:
                return result.revisited_within(self._script_until - now)
            if not self._process.active:
                LOG.warning("%s: keepalived has not started radvd", desired.namespace)
        self._configured = self._script_until = None
        try:
            with self._script_excluded():
                if not standby:
                    self._radvd.enable(described_ports)
                elif not self._stand_by(desired, described_ports):
                    return result.revisited_within(0)
        except (RuntimeError, OSError) as error:
            problem = Problem("router advertisements", repr(error))
            return result.with_problem(problem, failing=False)
        self._configured = wanted
        return result

    def _stand_by(self, desired: Desired, ports: list[dict[str, Any]]) -> bool:
        """Returns False, and leaves radvd, if the role has come during the pass."""
        if self._process.active and not owners.is_standby(
            desired, client.addresses(desired.namespace)
        ):
            return False
        # With no port, this stops radvd, and removes its configuration.
        self._radvd.enable([])
        # radvd writes over a stale one, and would leave the end of a longer number.
        Path(self._process.get_pid_file_name()).unlink(missing_ok=True)
        if ports:
            compat.WRITE_RADVD_CONFIG(self._radvd, ports)
        return True

    @contextlib.contextmanager
    def _script_excluded(self) -> Iterator[None]:
        """Neutron's manager would delete a starting radvd's pid file, and lose it."""
        with contextlib.ExitStack() as held:
            with contextlib.suppress(FileNotFoundError):
                descriptor = os.open(self._ha_folder, os.O_RDONLY)
                held.callback(os.close, descriptor)
                if not _lock(descriptor):
                    LOG.warning("keepalived's script in %s hangs", self._ha_folder)
            yield


def _lock(descriptor: int) -> bool:
    """A wait in the kernel would stop every one of eventlet's threads."""
    deadline = time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        time.sleep(0.02)
    return False


def _describe(port: Port) -> dict[str, Any]:
    """Made from checked values, because they become radvd's configuration."""
    return {
        "id": port.id,
        "mtu": port.mtu or 0,
        "subnets": [
            {
                "cidr": str(subnet.prefix),
                "ipv6_ra_mode": subnet.ra_mode,
                "dns_nameservers": [ip.show(each) for each in subnet.nameservers],
            }
            for subnet in port.subnets
            if ip.version(subnet.prefix.network) == 6
        ],
    }
