"""The plugin's two tables. A change here needs a migration."""

import json
from typing import Any

import sqlalchemy as sa
from neutron_lib.db import model_base, standard_attr

from l3_route_agent.server.routes import api_definition

REASON_LENGTH = 255


class JsonText(sa.TypeDecorator[Any]):
    """MariaDB and MySQL do not agree on a JSON type."""

    impl = sa.String
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Any) -> str | None:
        return None if value is None else json.dumps(value)

    def process_result_value(self, value: Any, dialect: Any) -> Any:
        return None if value is None else json.loads(value)


class StaticRoute(
    standard_attr.HasStandardAttributes,
    model_base.BASEV2,
    model_base.HasId,
    model_base.HasProject,
):
    __tablename__ = "router_static_routes"
    api_collections = (api_definition.COLLECTION_NAME,)

    name = sa.Column(sa.String(255), nullable=False, server_default=sa.text("''"))
    router_id = sa.Column(
        sa.String(36),
        sa.ForeignKey("routers.id", ondelete="CASCADE"),
        nullable=False,
        index=True,
    )
    destination = sa.Column(sa.String(64), nullable=False)
    nexthop = sa.Column(sa.String(64))
    # Not a foreign key: a route outlives its port, and still names it.
    nexthop_port_id = sa.Column(sa.String(36), index=True)
    distance = sa.Column(sa.SmallInteger, nullable=False)
    weight = sa.Column(sa.SmallInteger, nullable=False)
    admin_state_up = sa.Column(sa.Boolean, nullable=False, server_default="1")
    preempt = sa.Column(sa.Boolean, nullable=False, server_default="1")
    health_check = sa.Column[Any](JsonText(255))
    # So that its prefix stays closed after a reboot, and on another node.
    was_usable = sa.Column(sa.Boolean, nullable=False, default=False)


class RouteReport(model_base.BASEV2):
    """What an agent last said of a route, and what that was about.

    It goes when the router leaves the agent, so it cannot come true again if the
    router returns.
    """

    __tablename__ = "router_static_route_reports"
    __table_args__ = (
        sa.ForeignKeyConstraint(
            ["router_id", "agent_id"],
            ["routerl3agentbindings.router_id", "routerl3agentbindings.l3_agent_id"],
            ondelete="CASCADE",
        ),
        sa.Index("ix_router_static_route_reports_binding", "router_id", "agent_id"),
        model_base.BASEV2.__table_args__,
    )

    route_id = sa.Column(
        sa.String(36),
        sa.ForeignKey("router_static_routes.id", ondelete="CASCADE"),
        primary_key=True,
    )
    router_id = sa.Column(sa.String(36), nullable=False)
    agent_id = sa.Column(sa.String(36), nullable=False)
    agent_started_at = sa.Column(sa.DateTime, nullable=False)
    revision_number = sa.Column(sa.BigInteger, nullable=False)
    nexthop = sa.Column(sa.String(64))
    status = sa.Column(sa.String(16), nullable=False)
    status_reason = sa.Column(sa.String(REASON_LENGTH))
    share = sa.Column(sa.Double)
