"""The class of a router that is neither HA nor distributed."""

from neutron.agent.l3 import legacy_router

from l3_route_agent.agent.neutron.routers.base import ReconciledRouter


class LegacyRouter(ReconciledRouter, legacy_router.LegacyRouter):
    pass
