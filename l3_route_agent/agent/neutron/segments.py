"""Asks the server which segments a router's off-link floating IPs are from."""

from collections.abc import Callable

from oslo_log import log

from l3_route_agent.model import segments, status
from l3_route_agent.model.router import Router
from l3_route_agent.model.segments import NetworkSubnet

LOG = log.getLogger(__name__)

_UNANSWERED = "it is outside the gateway's subnets, and the server has not said why"


class SegmentCheck:
    """An address keeps its subnet, so each is asked about once."""

    def __init__(
        self,
        look_up: Callable[[str], list[NetworkSubnet]],
        try_again: Callable[[list[str]], None],
    ) -> None:
        self._look_up = look_up
        self._try_again = try_again
        self._known: dict[bytes, str | None] = {}

    def obstacles(self, router: Router) -> dict[str, str]:
        """Why each floating IP that cannot work here cannot, by id."""
        off_link = segments.off_link(router)
        addresses = set(off_link.values())
        self._known = {a: why for a, why in self._known.items() if a in addresses}
        if router.gateway and addresses - self._known.keys():
            try:
                subnets = self._look_up(router.gateway.network_id or "")
                self._known = segments.obstacles(addresses, subnets)
            except Exception as error:
                LOG.warning("Router %s: cannot look segments up: %r", router.id, error)
                self._try_again([router.id])
        found = {}
        for floating_ip_id, address in off_link.items():
            # One that was working stays, until we know better.
            was_active = router.reported_statuses.get(floating_ip_id) == status.ACTIVE
            if why := self._known.get(address, None if was_active else _UNANSWERED):
                found[floating_ip_id] = why
        return found
