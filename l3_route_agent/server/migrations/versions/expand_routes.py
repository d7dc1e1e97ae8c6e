"""Add router routes and their reports."""

import sqlalchemy as sa
from alembic import op

revision = "7c1d0a52e9b4"
down_revision = None
branch_labels = ("expand",)


def upgrade() -> None:
    op.create_table(
        "router_static_routes",
        sa.Column("id", sa.String(36), primary_key=True),
        sa.Column("project_id", sa.String(255), index=True),
        sa.Column(
            "standard_attr_id",
            sa.BigInteger,
            sa.ForeignKey("standardattributes.id", ondelete="CASCADE"),
            nullable=False,
            unique=True,
        ),
        sa.Column(
            "router_id",
            sa.String(36),
            sa.ForeignKey("routers.id", ondelete="CASCADE"),
            nullable=False,
            index=True,
        ),
        sa.Column("destination", sa.String(64), nullable=False),
        sa.Column("nexthop", sa.String(64)),
        sa.Column("nexthop_port_id", sa.String(36), index=True),
        sa.Column("distance", sa.SmallInteger, nullable=False),
        sa.Column("weight", sa.SmallInteger, nullable=False),
        sa.Column("was_usable", sa.Boolean, nullable=False),
        mysql_engine="InnoDB",
    )
    op.create_table(
        "router_static_route_reports",
        sa.Column(
            "route_id",
            sa.String(36),
            sa.ForeignKey("router_static_routes.id", ondelete="CASCADE"),
            primary_key=True,
        ),
        sa.Column("router_id", sa.String(36), nullable=False),
        sa.Column("agent_id", sa.String(36), nullable=False),
        sa.Column("agent_started_at", sa.DateTime, nullable=False),
        sa.Column("revision_number", sa.BigInteger, nullable=False),
        sa.Column("nexthop", sa.String(64)),
        sa.Column("status", sa.String(16), nullable=False),
        sa.Column("status_reason", sa.String(255)),
        sa.ForeignKeyConstraint(
            ["router_id", "agent_id"],
            ["routerl3agentbindings.router_id", "routerl3agentbindings.l3_agent_id"],
            ondelete="CASCADE",
        ),
        sa.Index("ix_router_static_route_reports_binding", "router_id", "agent_id"),
        mysql_engine="InnoDB",
    )
