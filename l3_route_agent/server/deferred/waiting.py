"""Lets an association wait for its path, and starts it once there is one.

A floating IP that waits has a port and no router. Nothing else is stored.
"""

import functools
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from neutron.db import models_v2
from neutron.db.models import l3
from neutron_lib import constants
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.exceptions import l3 as l3_exceptions
from oslo_log import log

from l3_route_agent.server import compat, paths, sweeps
from l3_route_agent.server.deferred.models import UnfinishedRouter

LOG = log.getLogger(__name__)

floating_ips = l3.FloatingIP.__table__
fixed_ips = models_v2.IPAllocation.__table__
ASSOCIATIONS = floating_ips.join(
    fixed_ips,
    sa.and_(
        fixed_ips.c.port_id == floating_ips.c.fixed_port_id,
        fixed_ips.c.ip_address == floating_ips.c.fixed_ip_address,
    ),
)
WAITS = floating_ips.c.router_id.is_(None)
# In an update of our own, which only chooses the router again. The API refuses it.
_REVIEW = "l3_route_agent_review"

Request = dict[str, Any]


def install() -> None:
    compat.FIND_ASSOCIATION.wrap(_find_association)
    compat.ASSOCIATE.wrap(_associate)
    compat.DISASSOCIATE.wrap(_disassociate)
    # An association and its path may be made or removed at once. Each looks for the
    # other after its own commit, so at least one sees both.
    for callback, resource, event in (
        (_associated, resources.FLOATING_IP, events.AFTER_CREATE),
        (_associated, resources.FLOATING_IP, events.AFTER_UPDATE),
        (_interface_changed, resources.ROUTER_INTERFACE, events.AFTER_CREATE),
        (_interface_changed, resources.ROUTER_INTERFACE, events.AFTER_DELETE),
        # Not the gateway's own event, which precedes a distributed router's SNAT ports.
        (_router_updated, resources.ROUTER, events.AFTER_UPDATE),
    ):
        registry.subscribe(callback, resource, event)


def sweep(context: Any) -> None:
    review(context, WAITS, sweeps.retries.is_due)


def review(
    context: Any,
    condition: sa.ColumnElement[bool],
    is_due: Callable[[str], bool] = bool,
) -> None:
    """Of those floating IPs, starts each that has a path, and stops each without."""
    if not sweeps.has_committed(context):
        return
    admin = sweeps.admin_for(context)
    ends = fixed_ips.c.subnet_id, floating_ips.c.floating_network_id
    is_finished = paths.router_id.not_in(sa.select(UnfinishedRouter.router_id))
    is_its_own = paths.router_id == floating_ips.c.router_id
    is_misplaced = sa.or_(
        WAITS & paths.exists(*ends, is_finished),
        ~WAITS & ~paths.exists(*ends, is_its_own),
    )
    query = sa.select(floating_ips.c.id).select_from(ASSOCIATIONS)
    found = sweeps.rows(admin, query.where(condition, is_misplaced))
    sweeps.each_alone(
        functools.partial(_choose_router, admin),
        (row.id for row in found if is_due(row.id)),
        "choose a router for floating IP",
    )


def review_router(context: Any, router_id: str) -> None:
    """Reviews its floating IPs, and those that wait on its subnets."""
    own = fixed_ips.alias("router_addresses")
    subnets = (
        sa.select(own.c.subnet_id)
        .join(l3.RouterPort, l3.RouterPort.port_id == own.c.port_id)
        .where(l3.RouterPort.router_id == router_id)
    )
    review(
        context,
        (floating_ips.c.router_id == router_id)
        | (WAITS & fixed_ips.c.subnet_id.in_(subnets)),
    )


def _choose_router(context: Any, floating_ip_id: str) -> None:
    request = {"floatingip": {_REVIEW: True}}
    try:
        now = sweeps.router_plugin().update_floatingip(context, floating_ip_id, request)
    except l3_exceptions.FloatingIPNotFound:
        LOG.debug("Floating IP %s was deleted meanwhile", floating_ip_id)
        return
    outcome = f"is on router {now['router_id']}" if now["router_id"] else "has no path"
    LOG.info("Floating IP %s %s", now["floating_ip_address"], outcome)


def _find_association(
    stock: Callable[..., Any], context: Any, request: Request, floating_ip: Any
) -> Any:
    if _REVIEW in request:
        request = request | {"fixed_ip_address": str(floating_ip.fixed_ip_address)}
    try:
        return stock(context, request, floating_ip)
    except l3_exceptions.ExternalGatewayForFloatingIPNotFound:
        port, _, address = compat.FIND_FIXED_IP(
            sweeps.router_plugin(), context, request, floating_ip.project_id
        )
        # Its user named its router, and an edit of something else must not stop it.
        stays = floating_ip.router_id and floating_ip.fixed_port_id == port["id"]
        if stays and _REVIEW not in request:
            raise
        return port["id"], address, None


def _associate(
    stock: Callable[..., Any], context: Any, request: Request, floating_ip: Any
) -> Any:
    had_router = floating_ip.router_id
    is_association = stock(context, request, floating_ip)
    if floating_ip.fixed_port_id and not floating_ip.router_id:
        floating_ip.status = constants.FLOATINGIP_STATUS_DOWN
    elif floating_ip.fixed_port_id and floating_ip.router_id != had_router:
        # Only for an association does a distributed router get its agent's gateway.
        return True
    return is_association


def _disassociate(stock: Callable[..., Any], *arguments: Any, **named: Any) -> set[str]:
    """Neutron goes on to notify each router that this returns."""
    return set(stock(*arguments, **named)) - {None}


def _associated(_resource: str, _event: str, _trigger: Any, payload: Any) -> None:
    request = (payload.request_body or {}).get("floatingip", {})
    before, after = payload.states[0], payload.latest_state
    if _REVIEW in request and before["router_id"] == after["router_id"]:
        # Neutron sees a gateway a moment before and after we do. Its event follows.
        return
    if after["port_id"] and not request.get("router_id"):
        # After a review too, since its path may have come or gone as it wrote.
        review(payload.context, floating_ips.c.id == payload.resource_id)


def _interface_changed(
    _resource: str, _event: str, _trigger: Any, payload: Any
) -> None:
    facts = payload.metadata
    subnets = [each["id"] for each in facts.get("subnets", ())] or [
        each["subnet_id"] for each in facts["port"]["fixed_ips"]
    ]
    concerned = WAITS | (floating_ips.c.router_id == payload.resource_id)
    review(payload.context, concerned & fixed_ips.c.subnet_id.in_(subnets))


def _router_updated(_resource: str, _event: str, _trigger: Any, payload: Any) -> None:
    before, after = payload.states[0], payload.latest_state
    if any(
        before.get(key) != after.get(key) for key in ("gw_port_id", "external_gateways")
    ):
        review_router(payload.context, payload.resource_id)
