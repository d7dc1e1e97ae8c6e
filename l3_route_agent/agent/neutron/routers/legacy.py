"""The class of a router that is neither HA nor distributed."""

from typing import Any

from neutron.agent.l3 import legacy_router

from l3_route_agent.agent.neutron.routers.base import ReconciledRouter
from l3_route_agent.model import ip


class LegacyRouter(ReconciledRouter, legacy_router.LegacyRouter):
    def add_floating_ip(self, fip: dict[str, Any], *args: Any) -> Any:
        """Only port forwarding calls this, with the namespace's lock held."""
        address = ip.parse_address(fip["floating_ip_address"])
        self._loops[self.ns_name].reconciler.forwarded_aliases.lend(address)
        return super().add_floating_ip(fip, *args)
