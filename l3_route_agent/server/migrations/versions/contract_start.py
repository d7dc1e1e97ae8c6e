"""Start the branch of offline changes, which neutron-db-manage requires."""

revision = "3f8b6e41c2d7"
down_revision = None
branch_labels = ("contract",)


def upgrade() -> None:
    """No change has needed the servers stopped."""
