"""Adds, replaces and removes a router's gateways.

A change from at most one gateway to at most one is Neutron's own update of the router.
Any other makes its ports first, and takes them back if one fails.
"""

import contextvars
from collections.abc import Callable, Sequence
from typing import Any

from neutron import policy
from neutron.objects.qos import policy as qos_policies
from neutron_lib.api.definitions import l3_enable_default_route_ecmp
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.db import api as db_api
from oslo_config import cfg
from oslo_utils import excutils

from l3_route_agent.model.gateway_api import MAX_GATEWAYS
from l3_route_agent.server import compat, sweeps
from l3_route_agent.server.gateways import ports, requests
from l3_route_agent.server.gateways.api_definition import BadGateways
from l3_route_agent.server.gateways.requests import (
    QOS,
    SNAT,
    Port,
    Request,
)

_INFO = "external_gateway_info"
_ECMP = l3_enable_default_route_ecmp.ENABLE_DEFAULT_ROUTE_ECMP
_NOT_DISTRIBUTED = "a distributed router has at most one"
_USE_ACTIONS = "the router has several: replace one by update_external_gateways"

# The router whose ports are being made. Neutron schedules it at the first of them.
gaining_gateways = contextvars.ContextVar("gaining_gateways", default="")

Router = dict[str, Any]
# Each gateway that a router is to have, with its port if it has that already.
Wanted = Sequence[tuple[Request, Port | None]]


def install() -> None:
    owner = compat.UPDATE_ROUTER.find_owner()
    for action in (
        add_external_gateways,
        update_external_gateways,
        remove_external_gateways,
    ):
        setattr(owner, action.__name__, action)
    compat.UPDATE_ROUTER.wrap(_update_router)
    registry.subscribe(_creating, resources.ROUTER, events.PRECOMMIT_CREATE)
    registry.subscribe(_updating, resources.ROUTER, events.PRECOMMIT_UPDATE)


def add_external_gateways(
    plugin: Any, context: Any, router_id: str, body: Any
) -> Router:
    router, asked = plugin.get_router(context, router_id), requests.parse(body)
    _enforce(context, router, {name for each in asked for name in each})
    present = ports.of_router(context, router_id)
    for name, value in requests.shared_settings(asked).items() if router[_INFO] else ():
        if value != router[_INFO].get(name):
            raise BadGateways(cause=f"{name} is one setting for all of a router's")
    wanted = [*map(_kept, present), *((each, None) for each in asked)]
    return _change(context, router, present, wanted)


def update_external_gateways(
    plugin: Any, context: Any, router_id: str, body: Any
) -> Router:
    router, asked = plugin.get_router(context, router_id), requests.parse(body)
    _enforce(context, router, {name for each in asked for name in each})
    present = ports.of_router(context, router_id)
    wanted = list(zip(asked, requests.pair_up(asked, present), strict=True))
    return _change(context, router, present, wanted)


def remove_external_gateways(
    plugin: Any, context: Any, router_id: str, body: Any
) -> Router:
    router, asked = plugin.get_router(context, router_id), requests.parse(body)
    present = ports.of_router(context, router_id)
    # The client sends an empty one with every `router unset`.
    if not asked:
        return {"router": router}
    _enforce(context, router, set())
    left = list(present)
    for request in asked:
        meant = [port for port in left if requests.may_mean(request, port)]
        if len(meant) != 1:
            cause = f"{len(meant)} gateways on network {request['network_id']} match"
            raise BadGateways(cause=cause + "; give an address" * bool(meant))
        left.remove(meant[0])
    return _change(context, router, present, list(map(_kept, left)))


def _kept(port: Port) -> tuple[Request, Port]:
    return {"network_id": port["network_id"]}, port


def _enforce(context: Any, router: Router, names: set[str]) -> None:
    """These actions must be no way around the policy for one gateway."""
    rule = f"update_router:{_INFO}"
    for each in (rule, *(f"{rule}:{name}" for name in sorted(names))):
        policy.enforce(context, each, router)


def _settings(context: Any, router: Router, wanted: Wanted) -> Request:
    """SNAT stays as it is while any gateway does, and else gets its default."""
    settings = requests.shared_settings([request for request, _ in wanted])
    if policy_id := settings.get(QOS):
        qos_policies.QosPolicy.get_policy_obj(context, policy_id)
    snat = default = cfg.CONF.enable_snat_by_default
    if any(port for _, port in wanted):
        snat = router[_INFO][SNAT]
    if snat != default and not all(port for _, port in wanted):
        _enforce(context, router, {SNAT})
    return {SNAT: snat} | settings


def _change(
    context: Any, router: Router, present: list[Port], wanted: Wanted
) -> Router:
    plugin, router_id = sweeps.router_plugin(), router["id"]
    asked = [request for request, _ in wanted]
    settings = _settings(context, router, wanted)
    if len(wanted) > MAX_GATEWAYS:
        raise BadGateways(cause=f"a router has at most {MAX_GATEWAYS}")
    if len(wanted) > 1 and router.get("distributed"):
        raise BadGateways(cause=_NOT_DISTRIBUTED)
    if not wanted or (len(wanted) == 1 and len(present) <= 1):
        info = asked[0] | settings if wanted else {}
        return {
            "router": plugin.update_router(
                context, router_id, {"router": {_INFO: info}}
            )
        }

    kept = [port for _, port in wanted if port]
    leaving = [port for port in present if port not in kept]
    for network_id in sorted(_networks(leaving) - _networks(asked)):
        ports.require_no_floating_ips(context, router_id, network_id)
        ports.require_no_routes(context, router, network_id)
    for request in asked[1:]:
        ports.require_unsegmented(context, request["network_id"])
    if present and wanted[0][1] != present[0]:
        ports.require_first_unused(context, router_id)
    token = gaining_gateways.set(router_id)
    try:
        first = _make_ports(context, router_id, present, wanted, settings)
        ports.put_first(context, router_id, first["id"])
        for port in leaving:
            ports.delete(context, port)
        if present and any(router[_INFO].get(n) != v for n, v in settings.items()):
            info = {"network_id": first["network_id"]} | settings
            plugin.update_router(context, router_id, {"router": {_INFO: info}})
    finally:
        gaining_gateways.reset(token)
        updated = _announce(context, router)
    return {"router": updated}


def _networks(gateways: Sequence[Port]) -> set[str]:
    return {each["network_id"] for each in gateways}


def _make_ports(
    context: Any, router_id: str, present: list[Port], wanted: Wanted, settings: Request
) -> Port:
    """Returns the one that is to be first."""
    plugin, made = sweeps.router_plugin(), list[Port]()
    try:
        for request, port in wanted:
            if port is None:
                if present or made:
                    ports.create(context, router_id, request)
                else:
                    info = {_INFO: request | settings}
                    plugin.update_router(context, router_id, {"router": info})
                known = {each["id"] for each in (*present, *made)}
                now = ports.of_router(context, router_id)
                made += (each for each in now if each["id"] not in known)
        for request, port in wanted:
            if port and not requests.is_exactly(request, port):
                ports.readdress(context, port, request)
    except Exception:
        with excutils.save_and_reraise_exception():
            if not present:
                plugin.update_router(context, router_id, {"router": {_INFO: {}}})
            for each in made if present else ():
                ports.delete(context, each)
    return wanted[0][1] or made[0]


def _announce(context: Any, before: Router) -> Router:
    plugin = sweeps.router_plugin()
    after: Router = plugin.get_router(context, before["id"])
    with db_api.CONTEXT_READER.using(context):
        row = compat.GET_ROUTER_ROW(plugin, context, before["id"])
    payload = events.DBEventPayload(
        context,
        resource_id=before["id"],
        metadata={"request_attrs": {}, "router_db": row},
        states=(before, after),
    )
    registry.publish(resources.ROUTER, events.AFTER_UPDATE, plugin, payload=payload)
    plugin.notify_router_updated(context, before["id"])
    return after


def _update_router(
    stock: Callable[..., Any], context: Any, id: str, router: Any
) -> Any:
    """To a client that knows only one gateway, clearing that clears all."""
    request, plugin = router["router"], sweeps.router_plugin()
    if not (_INFO in request or request.get("distributed") is True):
        return stock(context, id, router)
    present, info = ports.of_router(context, id), request.get(_INFO)
    if not (others := present[1:]):
        return stock(context, id, router)
    if _INFO not in request or info:
        if request.get("distributed") is True:
            raise BadGateways(cause=_NOT_DISTRIBUTED)
        # Neutron deletes the first gateway before it knows that it can make the next.
        if info["network_id"] != present[0]["network_id"]:
            raise BadGateways(cause=_USE_ACTIONS)
        return stock(context, id, router)
    after = plugin.get_router(context, id) | request
    # Neutron's own check counts the floating IPs of all gateways.
    for network_id in sorted(_networks(others)):
        ports.require_no_routes(context, after, network_id)
    stock(context, id, router)
    for port in others:
        ports.delete(context, port)
    return plugin.get_router(context, id)


def _creating(_resource: str, _event: str, plugin: Any, payload: Any) -> None:
    if (value := payload.latest_state.get(_ECMP)) is not None:
        plugin.set_extra_attr_value(payload.metadata["router_db"], _ECMP, value)


def _updating(_resource: str, _event: str, plugin: Any, payload: Any) -> None:
    if (value := (payload.request_body or {}).get(_ECMP)) is not None:
        plugin.set_extra_attr_value(payload.desired_state, _ECMP, value)
