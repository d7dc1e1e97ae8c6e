"""Follows changes to an external network, where Neutron sees only first gateways."""

import ipaddress
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from neutron.db import models_v2, rbac_db_models
from neutron.db.models import l3
from neutron.extensions import rbac
from neutron_lib import constants
from neutron_lib.callbacks import events, registry, resources

from l3_route_agent.server import compat, sweeps
from l3_route_agent.server.gateways import ports
from l3_route_agent.server.gateways.requests import FIXED_IPS

_EVERYONE = "*"
_routers, _links = l3.Router.__table__, l3.RouterPort.__table__
_ports, _grants = models_v2.Port.__table__, rbac_db_models.NetworkRBAC.__table__
_USERS = (
    sa.select(_routers.c.project_id)
    .join(_links, _links.c.router_id == _routers.c.id)
    .join(_ports, _ports.c.id == _links.c.port_id)
    .where(_links.c.port_type == constants.DEVICE_OWNER_ROUTER_GW)
    .distinct()
)


def install() -> None:
    compat.OFFER_SUBNET.wrap(_offer_subnet)
    for event in (events.BEFORE_UPDATE, events.BEFORE_DELETE):
        registry.subscribe(_require_unneeded, resources.RBAC_POLICY, event)


def _offer_subnet(
    stock: Callable[..., Any], context: Any, router_id: str, network: Any, subnet: Any
) -> None:
    """A gateway with no address of a new subnet's version gets one in it."""
    for place, port in enumerate(ports.of_router(context.elevated(), router_id)):
        if port["network_id"] != network["id"]:
            continue
        held = port["fixed_ips"]
        versions = {ipaddress.ip_address(each["ip_address"]).version for each in held}
        if place == 0:
            stock(context, router_id, network, subnet)
        elif subnet["ip_version"] not in versions:
            wanted = [*held, {"subnet_id": subnet["id"]}]
            ports.readdress(context, port, {FIXED_IPS: wanted})
            sweeps.router_plugin().notify_router_updated(context, router_id)


def _require_unneeded(_resource: str, _event: str, _trigger: Any, payload: Any) -> None:
    """Refuses to end the last grant by which a project has a gateway there."""
    grant, network_id = payload.latest_state, payload.latest_state["object_id"]
    if grant["action"] != rbac_db_models.ACCESS_EXTERNAL:
        return
    others = sa.select(_grants.c.target_project).where(
        _grants.c.object_id == network_id,
        _grants.c.action == grant["action"],
        _grants.c.id != grant["id"],
    )
    left = {row.target_project for row in sweeps.rows(payload.context, others)}
    left.add((payload.request_body or {}).get("target_project"))
    users = sweeps.rows(
        payload.context, _USERS.where(_ports.c.network_id == network_id)
    )
    if any(
        grant["target_project"] in (_EVERYONE, each.project_id)
        and left.isdisjoint((_EVERYONE, each.project_id))
        for each in users
    ):
        raise rbac.RbacPolicyInUse(
            object_id=network_id, details="A router has a gateway on it by this policy."
        )
