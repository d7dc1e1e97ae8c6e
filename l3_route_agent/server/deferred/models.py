"""The plugin's table. A change here needs a migration."""

import sqlalchemy as sa
from neutron_lib.db import model_base


class UnfinishedRouter(model_base.BASEV2):
    """A router that is still being given the interfaces that it was created with."""

    __tablename__ = "unfinished_routers"

    router_id = sa.Column(
        sa.String(36), sa.ForeignKey("routers.id", ondelete="CASCADE"), primary_key=True
    )
    created_at = sa.Column(sa.DateTime, nullable=False)
    # JSON: the id of each port that the user gave, with its device_owner before.
    given_ports = sa.Column(sa.Text, nullable=False)
