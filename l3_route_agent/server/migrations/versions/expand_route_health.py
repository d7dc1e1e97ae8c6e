"""Add health checks, two switches and the share to router routes."""

import sqlalchemy as sa
from alembic import op

revision = "3f9b8d27c1a0"
down_revision = "e8a4c61d37f5"


def upgrade() -> None:
    for column in (
        sa.Column("admin_state_up", sa.Boolean, nullable=False, server_default="1"),
        sa.Column("preempt", sa.Boolean, nullable=False, server_default="1"),
        sa.Column("health_check", sa.String(255)),
    ):
        op.add_column("router_static_routes", column)
    op.add_column("router_static_route_reports", sa.Column("share", sa.Double))
