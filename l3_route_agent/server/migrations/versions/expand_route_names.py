"""Add a name to router routes."""

import sqlalchemy as sa
from alembic import op

revision = "b52e7f09a6c3"
down_revision = "7c1d0a52e9b4"


def upgrade() -> None:
    op.add_column(
        "router_static_routes",
        sa.Column("name", sa.String(255), nullable=False, server_default=""),
    )
