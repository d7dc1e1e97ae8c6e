"""Stores what agents say of routes. `view` decides whether that still holds."""

from collections.abc import Mapping
from typing import Any

import oslo_messaging
import sqlalchemy as sa
from neutron_lib.db import api as db_api
from oslo_db import exception as db_exceptions

from l3_route_agent.model import route_api
from l3_route_agent.model.routes import State
from l3_route_agent.server.routes import fields, view
from l3_route_agent.server.routes.models import REASON_LENGTH

Report = Mapping[str, Any]

_USABLE = (
    State.ACTIVE.name,
    State.STANDBY.name,
    State.NEXTHOP_DOWN.name,
    State.DISABLED.name,
)
_NEEDS_NEWER_AGENT = sa.or_(
    ~view.routes.c.admin_state_up,
    ~view.routes.c.preempt,
    view.routes.c.health_check.is_not(None),
)
_TOO_OLD = {
    "status": view.PENDING,
    "status_reason": "the router's agent is too old for admin_state_up, preempt "
    "or health_check, and uses the route without them",
}
_reports = view.reports
_senders = view.bindings.alias("sender_bindings")


class StatusEndpoint:
    target = oslo_messaging.Target(version=route_api.STATUS_RPC_VERSION)

    def update_route_statuses(
        self, context: Any, router_id: str, host: str, statuses: Mapping[str, Report]
    ) -> None:
        for report in statuses.values():
            if report["status"] not in State.__members__:
                raise ValueError(f"{fields.quoted(report['status'])} is not a status")
        _store(context, router_id, host, statuses)


@db_api.retry_if_session_inactive()
def _store(
    context: Any, router_id: str, host: str, statuses: Mapping[str, Report]
) -> None:
    # Any agent that has the router: one may be active before the server hears of it.
    sender = view.agents.alias("sender")
    query = (
        view.select("id", "revision_number", "resolved_nexthop")
        .add_columns(
            view.routes.c.was_usable,
            _NEEDS_NEWER_AGENT.label("needs_newer_agent"),
            sender.c.id.label("agent_id"),
            sender.c.started_at,
            _reports.c.route_id.label("reported_before"),
        )
        .join(_senders, _senders.c.router_id == view.routes.c.router_id)
        .join(sender, sender.c.id == _senders.c.l3_agent_id)
        .where(
            view.routes.c.id.in_(list(statuses)),
            view.routes.c.router_id == router_id,
            sender.c.host == host,
        )
    )
    with (
        # A route or the binding may go between the read and the write.
        db_api.exc_to_retry(db_exceptions.DBReferenceError),
        db_api.CONTEXT_WRITER.using(context) as session,
    ):
        first, later, newly_usable = [], [], []
        for route in session.execute(query.order_by(view.routes.c.id)).all():
            report = statuses[route.id]
            subject = report["revision_number"], report["nexthop"]
            if subject != (route.revision_number, route.resolved_nexthop):
                continue
            # An agent that knows those fields always gives a share, if only a null one.
            if route.needs_newer_agent and "share" not in report:
                report = {**report, **_TOO_OLD}
            if report["status"] in _USABLE and not route.was_usable:
                newly_usable.append(route.id)
            row = {
                "router_id": router_id,
                "agent_id": route.agent_id,
                "agent_started_at": route.started_at,
                "revision_number": route.revision_number,
                "nexthop": route.resolved_nexthop,
                "status": report["status"],
                "status_reason": _storable(report["status_reason"]),
                "share": report.get("share"),
            }
            if route.reported_before:
                later.append(row | {"key": route.id})
            else:
                first.append(row | {"route_id": route.id})
        if newly_usable:
            theirs = view.routes.update().where(view.routes.c.id.in_(newly_usable))
            session.execute(theirs.values(was_usable=True))
        if first:
            session.execute(_reports.insert(), first)
        if later:
            by_key = _reports.c.route_id == sa.bindparam("key")
            session.execute(_reports.update().where(by_key), later)


def _storable(reason: str | None) -> str | None:
    return reason and reason.encode("ascii", "replace").decode()[:REASON_LENGTH]


def carry_over(session: Any, route_id: str, old_revision: int, new: int) -> None:
    """For a change that does not touch forwarding."""
    current = _reports.update().filter_by(
        route_id=route_id, revision_number=old_revision
    )
    session.execute(current.values(revision_number=new))


def forget(session: Any, **whose: str) -> None:
    session.execute(_reports.delete().filter_by(**whose))
