"""The floating IPs that the port forwarding extension uses on an HA router.

The extension would call one ACTIVE from every node, before keepalived has added it.
"""

from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from neutron.api.rpc.callbacks import events

from l3_route_agent.agent.neutron import compat
from l3_route_agent.model import ip, status
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import Address
from l3_route_agent.model.reach import WaysIn
from l3_route_agent.model.router import Router
from l3_route_agent.plan.result import PassResult


class _Forward(NamedTuple):
    floating_ip_id: str
    address: bytes
    fixed_address: bytes


class Forwards:
    """Its callers have the namespace's lock."""

    def __init__(
        self,
        on_change: Callable[[Iterable[str]], None],
        release: Callable[[Collection[str]], None],
    ) -> None:
        self._on_change = on_change
        self.release = release
        self.standby = False
        # The extension has given them up, and the payload may still list them.
        self.withdrawn: set[bytes] = set()
        # By id.
        self._applied: dict[str, _Forward] = {}

    def note(self, forward: Any, is_applied: bool) -> None:
        if is_applied:
            self._applied[forward.id] = _Forward(
                forward.floatingip_id,
                ip.parse_address(str(forward.floating_ip_address)),
                ip.parse_address(str(forward.internal_ip_address)),
            )
        else:
            self._applied.pop(forward.id, None)
        self._on_change([forward.floatingip_id])

    def addresses(self, router: Router, lent: frozenset[bytes]) -> list[Address]:
        """What keepalived should hold."""
        listed, gateway = router.port_forwarding_addresses, router.gateway
        self.withdrawn &= listed
        wanted = sorted((listed - self.withdrawn) | lent)
        return [Address(gateway.device, each, 32) for each in wanted] if gateway else []

    def statuses(
        self, desired: Desired, addresses: list[Address], result: PassResult
    ) -> dict[str, str]:
        """ACTIVE needs the address, and a way to one of its forwards' VMs."""
        working = result.working
        ways_in = WaysIn(desired.router, desired.selection, working)
        held = {
            each.address: each.device in working and result.addresses.get(each)
            for each in addresses
        }
        statuses = {}
        for floating_ip_id, address, fixed_address in self._applied.values():
            if held.get(address) and ways_in.works(fixed_address):
                statuses[floating_ip_id] = status.ACTIVE
            elif address in held:
                statuses.setdefault(floating_ip_id, status.DOWN)
        return statuses


def take_over_reports(
    agent: Any, forwards_of: Callable[[Any], Forwards | None]
) -> None:
    """On the active node, the extension still reports one that fails."""
    found = (
        each.obj for each in agent.l3_ext_manager if each.name == "port_forwarding"
    )
    extension = next(found, None)
    if extension is None or compat.STORE_FORWARDS.name in vars(extension):
        return
    store = compat.STORE_FORWARDS.get(extension)
    send = compat.REPORT_FORWARDS.get(extension)

    def store_and_note(changed: list[Any], event: str) -> None:
        for each in changed:
            if forwards := forwards_of(agent.router_info.get(each.router_id)):
                forwards.note(each, is_applied=event != events.DELETED)
        store(changed, event)

    def send_what_is_left(router: Any, statuses: dict[str, str]) -> None:
        if forwards := forwards_of(router):
            # A standby too: the active node's agent may be stopped, and never hear.
            if given_up := [i for i, s in statuses.items() if s == status.DOWN]:
                forwards.release(given_up)
            if forwards.standby:
                return
            statuses = {i: s for i, s in statuses.items() if s == status.ERROR}
        send(router, statuses)

    compat.STORE_FORWARDS.set(extension, store_and_note)
    compat.REPORT_FORWARDS.set(extension, send_what_is_left)
