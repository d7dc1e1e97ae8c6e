"""Show and list, with filters, sorting and pages."""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from neutron_lib.db import api as db_api
from neutron_lib.db import utils as db_utils

from l3_route_agent.server.routes import errors, fields, view
from l3_route_agent.server.routes.models import StaticRoute

Route = dict[str, Any]
# An attribute's name, and whether it ascends.
Sort = tuple[str, bool]

_SHOWN = [name for name in view.COLUMNS if name != "unresolved_reason"]
_SYNONYMS = {"tenant_id": "project_id"}
_MAY_BE_NULL = frozenset({"nexthop", "nexthop_port_id", "resolved_nexthop"})


def in_sight(context: Any) -> sa.ColumnElement[bool]:
    if db_utils.model_query_scope_is_project(context, StaticRoute):
        return sa.and_(view.routes.c.project_id == context.project_id)
    return sa.true()


def route_id(text: str) -> str:
    try:
        return fields.identifier(text)
    except ValueError:
        raise errors.RouteNotFound(route_id=fields.quoted(text)) from None


def show(context: Any, wanted_id: str) -> Route:
    found = search(context, {"id": [route_id(wanted_id)]})
    if not found:
        raise errors.RouteNotFound(route_id=wanted_id)
    return found[0]


def search(
    context: Any,
    filters: Mapping[str, Sequence[object]],
    sorts: Sequence[Sort] = (),
    limit: int | None = None,
    marker: str | None = None,
    backwards: bool = False,
) -> list[Route]:
    """With a marker, `sorts` must include the id. The API sees to that."""
    query = view.select(*_SHOWN).where(in_sight(context))
    for name, values in filters.items():
        # As elsewhere in Neutron, unknown filters get here only if it is set to
        # ignore them.
        if (name := _SYNONYMS.get(name, name)) in _SHOWN:
            query = query.where(view.COLUMNS[name].in_(values))
    backwards = backwards and bool(limit)
    order = [(_SYNONYMS.get(name, name), up != backwards) for name, up in sorts]
    query = query.order_by(
        *(_sort_key(name) if up else _sort_key(name).desc() for name, up in order)
    )
    with db_api.CONTEXT_READER.using(context) as session:
        if marker:
            query = query.where(_beyond(show(context, marker), order))
        rows = session.execute(query.limit(limit)).mappings()
        found = [_shown(row) for row in rows]
    return found[::-1] if backwards else found


def _sort_key(name: str) -> Any:
    """Never NULL, which would drop rows from pages. oslo.db's pager does that."""
    column = view.COLUMNS[name]
    return sa.func.coalesce(column, "") if name in _MAY_BE_NULL else column


def _beyond(marker: Route, order: Sequence[Sort]) -> sa.ColumnElement[bool]:
    condition: sa.ColumnElement[bool] = sa.false()
    for name, ascends in reversed(order):
        key, value = _sort_key(name), "" if marker[name] is None else marker[name]
        value = sa.literal(value, key.type)
        further = key > value if ascends else key < value
        condition = sa.or_(further, sa.and_(key == value, condition))
    return condition


def _shown(row: Mapping[str, Any]) -> Route:
    route = dict(row)
    for name in ("created_at", "updated_at"):
        route[name] = f"{route[name].isoformat(timespec='seconds')}Z"
    return route
