"""Creates a router together with its interfaces: all, or none.

Neutron cannot make ports within a transaction. So the router is administratively down,
which hides it from agents, and is listed as unfinished until it has them all.
"""

import contextvars
import datetime
import functools
import json
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from neutron import policy
from neutron.db.models import l3
from neutron.objects import router as router_objects
from neutron_lib import constants, exceptions
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.db import api as db_api
from neutron_lib.plugins import directory
from oslo_log import log
from oslo_utils import timeutils, uuidutils

from l3_route_agent.server import compat, sweeps
from l3_route_agent.server.deferred import waiting
from l3_route_agent.server.deferred.api_definition import INTERFACES
from l3_route_agent.server.deferred.models import UnfinishedRouter

LOG = log.getLogger(__name__)

_TIME_TO_FINISH = datetime.timedelta(minutes=4)
# Longer, since the sweep may run by another server's clock.
_ABANDONED_AFTER = datetime.timedelta(minutes=5)
# In the request that we pass on to Neutron. The API refuses it.
_GIVEN_PORTS = "l3_route_agent_given_ports"
_unfinished = UnfinishedRouter.__table__.c


class TookTooLong(exceptions.ServiceUnavailable):
    message = "Adding the router's interfaces took too long, so it was not created."


class Unfinished(exceptions.Conflict):
    message = "Router %(id)s is still being created. Wait, or delete it."


_is_creating = contextvars.ContextVar("is_creating", default=False)


def install() -> None:
    compat.CREATE_ROUTER.wrap(_create)
    compat.ADD_INTERFACE.wrap(_refuse_if_unfinished)
    compat.UPDATE_ROUTER.wrap(_refuse_update_if_unfinished)
    registry.subscribe(_creating, resources.ROUTER, events.PRECOMMIT_CREATE)


def remove_abandoned(context: Any) -> None:
    """Those whose server died."""
    query = sa.select(_unfinished.router_id).where(
        _unfinished.created_at < timeutils.utcnow() - _ABANDONED_AFTER
    )
    _remove_all(context, [row.router_id for row in sweeps.rows(context, query)])


def _create(stock: Callable[..., Any], context: Any, router: Any) -> Any:
    request = router["router"]
    if not request.get(INTERFACES):
        return stock(context, router)
    # A subnet that came after a given IPv6 port would be added to that port.
    interfaces = sorted(request[INTERFACES], key=lambda each: "port_id" in each)
    ports = [
        directory.get_plugin().get_port(context, each["port_id"])
        for each in interfaces
        if "port_id" in each
    ]
    router_id = uuidutils.generate_uuid()
    request = request | {"id": router_id}
    policy.enforce(context, "add_router_interface", request, pluralized="routers")
    hidden = {
        "admin_state_up": False,
        _GIVEN_PORTS: {port["id"]: port["device_owner"] for port in ports},
    }
    plugin = sweeps.router_plugin()
    token = _is_creating.set(True)
    try:
        stock(context, {"router": request | hidden})
        for interface in interfaces:
            plugin.add_router_interface(context, router_id, interface)
        _finish(context, router_id, request["admin_state_up"])
    except Exception:
        _remove_all(sweeps.admin_for(context), [router_id])
        raise
    finally:
        _is_creating.reset(token)
    plugin.notify_router_updated(context, router_id)
    waiting.review_router(context, router_id)
    return plugin.get_router(context, router_id)


def _refuse_if_unfinished(
    stock: Callable[..., Any], context: Any, router_id: str, *more: Any, **named: Any
) -> Any:
    """A sweep may remove it, so nobody must come to rely on it."""
    query = sa.select(_unfinished.router_id).filter_by(router_id=router_id)
    if not _is_creating.get() and sweeps.rows(context, query):
        raise Unfinished(id=router_id)
    return stock(context, router_id, *more, **named)


def _refuse_update_if_unfinished(
    stock: Callable[..., Any], context: Any, id: str, router: Any
) -> Any:
    if router["router"].get("admin_state_up"):
        return _refuse_if_unfinished(stock, context, id, router)
    return stock(context, id, router)


def _creating(_resource: str, _event: str, _trigger: Any, payload: Any) -> None:
    if (given := payload.latest_state.get(_GIVEN_PORTS)) is not None:
        session = payload.context.session
        session.flush()
        session.add(
            UnfinishedRouter(
                router_id=payload.resource_id,
                created_at=timeutils.utcnow(),
                given_ports=json.dumps(given),
            )
        )


@db_api.retry_if_session_inactive()
def _finish(context: Any, router_id: str, admin_state_up: bool) -> None:
    in_time = _unfinished.created_at > timeutils.utcnow() - _TIME_TO_FINISH
    with db_api.CONTEXT_WRITER.using(context) as session:
        unfinished = session.query(UnfinishedRouter).filter_by(router_id=router_id)
        if not unfinished.filter(in_time).delete(synchronize_session=False):
            raise TookTooLong
        session.get(l3.Router, router_id).admin_state_up = admin_state_up


def _remove_all(context: Any, router_ids: list[str]) -> None:
    remove = functools.partial(_remove, context)
    sweeps.each_alone(remove, router_ids, "remove the unfinished router")


def _remove(context: Any, router_id: str) -> None:
    query = sa.select(_unfinished.given_ports).filter_by(router_id=router_id)
    if not (found := sweeps.rows(context, query)):
        return
    given, core = json.loads(found[0].given_ports), directory.get_plugin()
    owners = list(constants.ROUTER_INTERFACE_OWNERS)
    for port in core.get_ports(
        context, {"device_id": [router_id], "device_owner": owners}
    ):
        if port["id"] in given:
            _give_back(context, port["id"], given[port["id"]])
        else:
            core.delete_port(context, port["id"], l3_port_check=False)
    sweeps.router_plugin().delete_router(context, router_id)
    LOG.info("Removed router %s, which did not get all its interfaces", router_id)


@db_api.retry_if_session_inactive()
def _give_back(context: Any, port_id: str, device_owner: str) -> None:
    """Removing the interface would delete the user's port."""
    router_objects.RouterPort.delete_objects(context, port_id=port_id)
    free = {"device_id": "", "device_owner": device_owner}
    directory.get_plugin().update_port(context, port_id, {"port": free})
