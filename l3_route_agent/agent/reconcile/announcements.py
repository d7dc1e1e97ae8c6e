"""Which of a namespace's addresses its neighbours have yet to be told of."""

from collections.abc import Iterable, Mapping
from collections.abc import Set as AbstractSet

from l3_route_agent.model import ip, names, status
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import Address, Observed


class Announcements:
    """What a failed pass has noted waits for the next one."""

    def __init__(self) -> None:
        self._addresses: set[Address] = set()
        self._wired: frozenset[str] | None = None
        self._proxied: frozenset[Address] | None = None
        self._virtual: frozenset[Address] | None = None

    def add(self, addresses: Iterable[Address]) -> None:
        self._addresses.update(addresses)

    def discard(self, addresses: Iterable[Address]) -> None:
        self._addresses.difference_update(addresses)

    def add_devices(self, desired: Desired, devices: AbstractSet[str]) -> None:
        if devices:
            every = (
                *desired.addresses,
                *desired.aliases,
                *(desired.virtual.addresses if desired.virtual else ()),
                *desired.policy.proxied,
            )
            self.add(each for each in every if each.device in devices)

    def add_proxied(self, desired: Desired, observed: Observed) -> None:
        """Those that have just got their route, or their VM."""
        if desired.is_shared:
            proxied = desired.policy.proxied
            routed = {route.network for route in observed.routes}
            self.add(each for each in proxied if each.address not in routed)
            self.add(() if self._proxied is None else proxied - self._proxied)
            self._proxied = proxied

    def add_virtual(self, desired: Desired, found: Mapping[Address, bool]) -> None:
        """Those that keepalived has just added, and may have announced only once."""
        if desired.virtual:
            held = frozenset(
                each
                for each, is_usable in found.items()
                if is_usable and not each.device.startswith(names.VRRP_PREFIX)
            )
            self.add(() if self._virtual is None else held - self._virtual)
            self._virtual = held

    def add_learning(self, desired: Desired, written: Mapping[str, int]) -> None:
        """A gateway that now accepts advertisements asks for one as it announces."""
        self.add(
            each
            for each in (desired.virtual.addresses if desired.virtual else ())
            if ip.is_link_local_v6(each.address)
            and written.get(f"ipv6/conf/{each.device}/accept_ra")
        )

    def take(self, desired: Desired, wired: frozenset[str]) -> frozenset[Address]:
        """At the end of a pass: those to announce now."""
        router = desired.router
        if self._wired is None:
            # The agent before us may have stopped short of announcing these.
            owned = zip(desired.aliases, router.floating_ips, strict=False)
            self.add(
                alias
                for alias, owner in owned
                if router.reported_statuses[owner.id] != status.ACTIVE
            )
        else:
            # What was sent before the L2 agent wired a port went nowhere.
            self.add_devices(desired, wired - self._wired)
        self._wired = wired
        due, self._addresses = self._addresses, set()
        outward = {d for d in wired if not (desired.standby or names.is_joint(d))}
        return frozenset(each for each in due if each.device in outward)
