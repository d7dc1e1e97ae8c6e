"""Which of a namespace's addresses its neighbours have yet to be told of."""

from collections.abc import Iterable, Iterator, Mapping
from collections.abc import Set as AbstractSet
from typing import NamedTuple

from l3_route_agent.model import ip, names, status
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import Address, Observed


class Announcements(NamedTuple):
    owed: frozenset[Address] = frozenset()
    # As the last pass found them.
    wired: frozenset[str] | None = None
    proxied: frozenset[Address] | None = None
    virtual: frozenset[Address] | None = None

    def owing(self, addresses: Iterable[Address]) -> "Announcements":
        return self._replace(owed=self.owed.union(addresses))

    def with_proxied(self, desired: Desired, observed: Observed) -> "Announcements":
        """It owes those that are getting their route, or their VM."""
        if not desired.is_shared:
            return self
        proxied, known = desired.policy.proxied, self.proxied
        routed = {route.network for route in observed.routes}
        new = {each for each in proxied if each.address not in routed}
        new.update(() if known is None else proxied - known)
        if known and desired.is_partial and desired.way_out:
            # The rest are other shares'.
            own = routed.union(desired.router.floating_addresses.values())
            device = desired.way_out.device
            proxied |= known.difference(Address(device, each, 32) for each in own)
        return self.owing(new)._replace(proxied=proxied)

    def take(
        self, desired: Desired, wired: frozenset[str], found: Mapping[Address, bool]
    ) -> tuple[frozenset[Address], "Announcements"]:
        """At the end of a pass: those to announce now, and what is left."""
        due, held, router = set(self.owed), None, desired.router
        if desired.virtual:
            # keepalived may have announced only once those that it has just added.
            held = frozenset(
                each
                for each, is_usable in found.items()
                if is_usable and not each.device.startswith(names.VRRP_PREFIX)
            )
            due.update(() if self.virtual is None else held - self.virtual)
        if self.wired is None:
            # The agent before us may have stopped short of announcing these.
            due.update(
                alias
                for alias, owner in zip(
                    desired.aliases, router.floating_addresses, strict=False
                )
                if router.reported_statuses[owner] != status.ACTIVE
            )
        else:
            # What was sent before the L2 agent wired a port went nowhere.
            due.update(on_devices(desired, wired - self.wired))
        outward = {d for d in wired if not (desired.standby or names.is_pair_end(d))}
        if desired.is_partial:
            # A port that is newly wired is still owed the other shares' addresses.
            wired = (self.wired or frozenset()) - (set(desired.devices) - wired)
        return (
            frozenset(each for each in due if each.device in outward),
            Announcements(frozenset(), wired, self.proxied, held),
        )


def on_devices(desired: Desired, devices: AbstractSet[str]) -> list[Address]:
    if not devices:
        return []
    every = (
        *desired.addresses,
        *desired.aliases,
        *(desired.virtual.addresses if desired.virtual else ()),
        *desired.policy.proxied,
    )
    return [each for each in every if each.device in devices]


def learning(desired: Desired, sysctls: Mapping[str, int]) -> Iterator[Address]:
    """A gateway that now accepts advertisements asks for one as it announces."""
    return (
        each
        for each in (desired.virtual.addresses if desired.virtual else ())
        if ip.is_link_local_v6(each.address)
        and sysctls.get(f"ipv6/conf/{each.device}/accept_ra")
    )
