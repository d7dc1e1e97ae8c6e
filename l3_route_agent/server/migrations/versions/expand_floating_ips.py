"""Add the tables of the two floating IP plugins."""

import sqlalchemy as sa
from alembic import op

revision = "e8a4c61d37f5"
down_revision = "b52e7f09a6c3"


def upgrade() -> None:
    op.create_table(
        "unfinished_routers",
        sa.Column(
            "router_id",
            sa.String(36),
            sa.ForeignKey("routers.id", ondelete="CASCADE"),
            primary_key=True,
        ),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("given_ports", sa.Text, nullable=False),
        mysql_engine="InnoDB",
    )
    op.create_table(
        "auto_floating_networks",
        sa.Column(
            "network_id",
            sa.String(36),
            sa.ForeignKey("networks.id", ondelete="CASCADE"),
            primary_key=True,
        ),
        sa.Column(
            "floating_network_id",
            sa.String(36),
            sa.ForeignKey("networks.id", ondelete="CASCADE"),
            nullable=False,
            index=True,
        ),
        mysql_engine="InnoDB",
    )
    op.create_table(
        "auto_floating_ips",
        sa.Column("port_id", sa.String(36), primary_key=True),
        sa.Column(
            "floatingip_id",
            sa.String(36),
            sa.ForeignKey("floatingips.id", ondelete="SET NULL"),
            index=True,
        ),
        sa.Column("stage", sa.String(16), nullable=False),
        sa.Column("enabled", sa.Boolean, nullable=False),
        sa.Column("reason", sa.String(255)),
        sa.Column("created_at", sa.DateTime, nullable=False),
        mysql_engine="InnoDB",
    )
