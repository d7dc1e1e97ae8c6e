"""Follows what users do to ports, floating IPs and port forwards.

Whatever makes an address ours, or ends that, is stored in the user's own transaction.
"""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from neutron.objects import router as router_objects
from neutron.services.portforwarding import constants as forward_constants
from neutron_lib import constants, exceptions
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.db import api as db_api
from oslo_db import exception as db_exceptions

from l3_route_agent.server import compat, sweeps
from l3_route_agent.server.automatic import addresses, claims, reconciler, rules
from l3_route_agent.server.automatic.rules import Stage

_table = claims.claims.c


class BeingReleased(exceptions.Conflict):
    message = "Floating IP %(id)s was automatic, and is being released."


def install() -> None:
    compat.ASSOCIATE.wrap(_associate)
    compat.DISASSOCIATE.wrap(_disassociate)
    compat.REFUSE_FIXED_IP_CHANGE.wrap(_refuse_fixed_ip_change)
    compat.REFUSE_PORT_WITH_FLOATING_IP.wrap(_refuse_port_with_floating_ip)
    forward = forward_constants.PORT_FORWARDING
    for callback, resource, event in (
        (_port_changed, resources.PORT, events.AFTER_CREATE),
        (_port_changed, resources.PORT, events.AFTER_UPDATE),
        (_port_changed, resources.PORT, events.AFTER_DELETE),
        (_creating_floating_ip, resources.FLOATING_IP, events.PRECOMMIT_CREATE),
        (_floating_ip_changed, resources.FLOATING_IP, events.AFTER_CREATE),
        (_floating_ip_changed, resources.FLOATING_IP, events.AFTER_UPDATE),
        (_floating_ip_deleted, resources.FLOATING_IP, events.AFTER_DELETE),
        (_forward_changed, forward, events.AFTER_CREATE),
        (_forward_changed, forward, events.AFTER_UPDATE),
    ):
        registry.subscribe(callback, resource, event)


def _is_vm(port: Any) -> bool:
    return bool(port["device_owner"].startswith(constants.DEVICE_OWNER_COMPUTE_PREFIX))


def _port_changed(_resource: str, event: str, _trigger: Any, payload: Any) -> None:
    before, after = payload.states[0], payload.latest_state
    differs = any(before[name] != after[name] for name in ("device_owner", "fixed_ips"))
    if (differs or event != events.AFTER_UPDATE) and any(map(_is_vm, payload.states)):
        reconciler.after_request(payload.context, after["id"])


def _disassociate(
    stock: Callable[..., Any], context: Any, port_id: str, *more: Any, **named: Any
) -> Any:
    """A port is being deleted. One with no active binding has no event for that."""
    with db_api.CONTEXT_WRITER.using(context) as session:
        _mark_for_release(session, port_id)
        return stock(context, port_id, *more, **named)


def _mark_for_release(session: Any, port_id: str) -> None:
    """Or it would look like an address that its user has disassociated, and keeps."""
    if (row := claims.read(session, port_id)) is None:
        return
    latest = claims.lock(session, _table.port_id == port_id)
    if latest and latest.floatingip_id != row.floatingip_id:
        # This transaction cannot see the new address, whose foreign key would fail it.
        raise db_exceptions.RetryRequest(claims.ChangedMeanwhile(port_id=port_id))
    address = claims.facts(row).address
    if address and (address.port_id, address.description) == (
        port_id,
        rules.DESCRIPTION,
    ):
        claims.change(session, port_id, stage=Stage.RELEASING)


def _creating_floating_ip(
    _resource: str, _event: str, _trigger: Any, payload: Any
) -> None:
    request = payload.states[0]
    if addresses.IS_AUTOMATIC in request and not claims.change(
        payload.context.session,
        request["port_id"],
        _table.stage == Stage.WAITING,
        stage=Stage.ASSIGNED,
        floatingip_id=payload.resource_id,
        reason=None,
    ):
        raise claims.ChangedMeanwhile(port_id=request["port_id"])


def _associate(
    stock: Callable[..., Any], context: Any, request: dict[str, Any], floating_ip: Any
) -> Any:
    if addresses.IS_AUTOMATIC not in request:
        if "port_id" in request or "description" in request:
            _hand_over(context.session, floating_ip, request)
        if request.get("port_id"):
            _make_way(context, request["port_id"], floating_ip.floating_network_id)
    return stock(context, request, floating_ip)


def _hand_over(session: Any, floating_ip: Any, request: dict[str, Any]) -> None:
    """If the floating IP is ours, makes it its user's."""
    is_ours = _table.floatingip_id == floating_ip.id
    # A lock on a row that is not there would hold up other ports' claims.
    if not session.scalar(sa.select(sa.exists().where(is_ours))):
        return
    if (claim := claims.lock(session, is_ours)) is None:
        return
    if claim.stage == Stage.RELEASING:
        raise BeingReleased(id=floating_ip.id)
    is_disassociated = not request.get("port_id", floating_ip.fixed_port_id)
    claims.change(
        session,
        claim.port_id,
        stage=Stage.WAITING,
        floatingip_id=None,
        enabled=claim.enabled and not is_disassociated,
    )
    if floating_ip.description == rules.DESCRIPTION:
        floating_ip.description = ""


def _make_way(context: Any, port_id: str, floating_network_id: str) -> None:
    """Neutron allows a fixed address only one floating IP from each network.

    If it goes on to refuse the user's association, this is rolled back with it.
    """
    admin = context.elevated()
    row = claims.read(context.session, port_id)
    if row is None or row.fixed_port_id != port_id:
        return
    ours = router_objects.FloatingIP.get_object(admin, id=row.floatingip_id)
    is_in_the_way = ours.floating_network_id == floating_network_id
    is_still_ours = _table.floatingip_id == ours.id
    if is_in_the_way and claims.change(
        context.session, port_id, is_still_ours, stage=Stage.RELEASING
    ):
        ours.last_known_router_id = ours.router_id
        ours.fixed_port_id = ours.fixed_ip_address = ours.router_id = None
        ours.update()


def _refuse_port_with_floating_ip(
    stock: Callable[..., Any], context: Any, forward: dict[str, Any]
) -> None:
    """Ours is released once the forward exists."""
    if _has_users_floating_ip(context, forward["internal_port_id"]):
        stock(context, forward)


def _refuse_fixed_ip_change(
    stock: Callable[..., Any], context: Any, port_id: str, new_fixed_ips: Any
) -> None:
    """Ours is released once its fixed address is gone, as when Heat replaces a port."""
    if _has_users_floating_ip(context, port_id):
        stock(context, port_id, new_fixed_ips)


def _has_users_floating_ip(context: Any, port_id: str) -> bool:
    floating = claims.floating_ips.c
    query = sa.select(floating.id).where(
        floating.fixed_port_id == port_id,
        ~sa.exists().where(_table.floatingip_id == floating.id),
    )
    return bool(sweeps.rows(context, query))


def _floating_ip_changed(
    _resource: str, _event: str, _trigger: Any, payload: Any
) -> None:
    request = (payload.request_body or {}).get("floatingip", {})
    port_id = payload.latest_state["port_id"]
    if port_id and addresses.IS_AUTOMATIC not in request:
        reconciler.after_request(payload.context, port_id)


def _floating_ip_deleted(
    _resource: str, _event: str, _trigger: Any, payload: Any
) -> None:
    floating_ip = payload.latest_state
    was_ours = floating_ip.get("description") == rules.DESCRIPTION
    if was_ours and floating_ip["port_id"] and sweeps.has_committed(payload.context):
        claims.advance(sweeps.admin_for(payload.context), floating_ip["port_id"])


def _forward_changed(_resource: str, _event: str, _trigger: Any, payload: Any) -> None:
    reconciler.after_request(payload.context, payload.latest_state.internal_port_id)
