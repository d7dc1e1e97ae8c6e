"""Create, update and delete. Each is one transaction, retried if it loses a race."""

import collections
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from neutron.db.models import l3
from neutron.services.revisions import revision_plugin
from neutron_lib import exceptions
from neutron_lib.db import api as db_api
from neutron_lib.exceptions import l3 as l3_exceptions
from oslo_utils import uuidutils

from l3_route_agent.model.payload import MAX_ROUTES
from l3_route_agent.server.routes import errors, fields, quota, reading, reports, view
from l3_route_agent.server.routes.models import StaticRoute
from l3_route_agent.server.routes.reading import Route

_TARGETS = ("nexthop", "nexthop_port_id")
_FORWARDING = (
    *_TARGETS,
    "distance",
    "weight",
    "admin_state_up",
    "preempt",
    "health_check",
)
_GIVEN = ("router_id", "destination", "name", "description", *_FORWARDING)


@db_api.retry_if_session_inactive()
def create(context: Any, requests: Sequence[Route]) -> list[Route]:
    for request in requests:
        _check_target(request)
    additions = collections.Counter(request["router_id"] for request in requests)
    with db_api.CONTEXT_WRITER.using(context) as session:
        owners = _lock_routers(session, additions)
        _check_projects(context, requests, owners)
        for router_id, more in additions.items():
            classic = _count(session, l3.RouterRoute.__table__, router_id)
            check_room(session, router_id, classic + more)
        new = [
            {name: request[name] for name in _GIVEN}
            | {
                "id": uuidutils.generate_uuid(),
                "project_id": owners[request["router_id"]],
            }
            for request in requests
        ]
        _check_ports(context, new)
        session.add_all(StaticRoute(**values) for values in new)
        session.flush()
        ids = [values["id"] for values in new]
        created = {route["id"]: route for route in reading.search(context, {"id": ids})}
    return [created[each] for each in ids]


@db_api.retry_if_session_inactive()
def update(context: Any, route_id: str, request: Route, if_match: int | None) -> Route:
    with db_api.CONTEXT_WRITER.using(context) as session:
        route = _lock_route(context, route_id, if_match)
        before = {name: route[name] for name in ("project_id", *_GIVEN)}
        after = dict(before)
        if any(request.get(name) for name in _TARGETS):
            after |= dict.fromkeys(_TARGETS)
        after |= {name: request[name] for name in _GIVEN if name in request}
        _check_target(after)
        changes = {name: new for name, new in after.items() if new != before[name]}
        if "nexthop_port_id" in changes:
            _check_ports(context, [after])
        old_revision = route.revision_number
        route.update(changes)
        session.flush()
        if changes.keys().isdisjoint(_FORWARDING):
            reports.carry_over(session, route.id, old_revision, route.revision_number)
        return reading.show(context, route.id)


@db_api.retry_if_session_inactive()
def delete(context: Any, route_id: str, if_match: int | None) -> str:
    """Returns the id of the route's router."""
    with db_api.CONTEXT_WRITER.using(context) as session:
        route = _lock_route(context, route_id, if_match)
        session.delete(route)
        return str(route.router_id)


def delete_all(context: Any, router_id: str) -> None:
    """The database would delete the routes, but leave their standard attributes."""
    session = context.session
    owners = _lock_routers(session, [router_id])
    query = sa.select(view.routes.c.standard_attr_id).filter_by(router_id=router_id)
    if ids := session.scalars(query.with_for_update()).all():
        session.execute(view.attributes.delete().where(view.attributes.c.id.in_(ids)))
        quota.recount(context, owners[router_id])


def check_room(session: Any, router_id: str, others: int) -> None:
    """Past its limit, the agent would stop updating the whole router."""
    count = others + _count(session, view.routes, router_id)
    if count > MAX_ROUTES:
        raise errors.TooManyRoutes(router_id=router_id, count=count, limit=MAX_ROUTES)


def _count(session: Any, table: Any, router_id: str) -> int:
    query = sa.select(sa.func.count()).where(table.c.router_id == router_id)
    return int(session.scalar(query))


def _lock_routers(session: Any, router_ids: Collection[str]) -> dict[str, str]:
    """Gives each one's project. Comes before any other read, so counts are fresh."""
    routers = view.routers.c
    query = sa.select(routers.id, routers.project_id).where(
        routers.id.in_(list(router_ids))
    )
    return dict(session.execute(query.order_by(routers.id).with_for_update()).all())


def _lock_route(context: Any, route_id: str, if_match: int | None) -> Any:
    route = (
        context.session.query(StaticRoute)
        .filter(StaticRoute.id == reading.route_id(route_id), reading.in_sight(context))
        .with_for_update()
        .one_or_none()
    )
    if route is None:
        raise errors.RouteNotFound(route_id=route_id)
    if if_match not in (None, route.revision_number):
        raise revision_plugin.RevisionNumberConstraintFailed(
            if_match, route.revision_number
        )
    return route


def _check_target(route: Route) -> None:
    try:
        fields.check_target(route["destination"], *(route[name] for name in _TARGETS))
        fields.check_health_check(
            route["health_check"], route["destination"], route["nexthop"]
        )
    except ValueError as error:
        raise errors.BadRoute(cause=error) from None


def _check_projects(
    context: Any, requests: Sequence[Route], owners: Mapping[str, str]
) -> None:
    """A route belongs to its router's project, even when an admin makes it."""
    uncharged: collections.Counter[str] = collections.Counter()
    for request in requests:
        router_id, project_id = request["router_id"], request["project_id"]
        owner = owners.get(router_id)
        if owner == project_id:
            continue
        if owner is None or not context.is_admin:
            raise l3_exceptions.RouterNotFound(router_id=router_id)
        if project_id != context.project_id:
            raise errors.BadRoute(
                cause=f"project_id is not the project of router {router_id}"
            )
        uncharged[owner] += 1
    for owner, more in uncharged.items():
        quota.check(context, owner, more)


def _check_ports(context: Any, routes: Sequence[Route]) -> None:
    by_port = [route for route in routes if route["nexthop_port_id"]]
    if not by_port:
        return
    ports = view.ports.c
    query = sa.select(ports.id, ports.project_id).where(
        ports.id.in_({route["nexthop_port_id"] for route in by_port})
    )
    owners = dict(context.session.execute(query).all())
    for route in by_port:
        port_id = route["nexthop_port_id"]
        if owners.get(port_id) == route["project_id"]:
            continue
        if port_id in owners and context.is_admin:
            raise errors.BadRoute(
                cause=f"port {port_id} is not in the router's project. Give its "
                "address as the nexthop instead"
            )
        raise exceptions.PortNotFound(port_id=port_id)
