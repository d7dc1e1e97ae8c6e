"""The plugin's two tables. A change here needs a migration."""

import sqlalchemy as sa
from neutron.db import models_v2
from neutron_lib.db import model_base
from sqlalchemy import orm

REASON_LENGTH = 255


class AutoFloatingNetwork(model_base.BASEV2):
    """A network's ``auto_floating_network_id``."""

    __tablename__ = "auto_floating_networks"
    revises_on_change = ("network",)

    network_id = sa.Column(
        sa.String(36),
        sa.ForeignKey("networks.id", ondelete="CASCADE"),
        primary_key=True,
    )
    floating_network_id = sa.Column(
        sa.String(36),
        sa.ForeignKey("networks.id", ondelete="CASCADE"),
        nullable=False,
        index=True,
    )
    network = orm.relationship(
        models_v2.Network,
        foreign_keys=network_id,
        load_on_pending=True,
        backref=orm.backref(
            "auto_floating", uselist=False, lazy="joined", cascade="all, delete-orphan"
        ),
    )


class AutoFloatingIp(model_base.BASEV2):
    """A port's claim to an address. Only a floating IP that is named here is ours."""

    __tablename__ = "auto_floating_ips"

    # Not a foreign key: the row outlives its port, until the address is released.
    port_id = sa.Column(sa.String(36), primary_key=True)
    floatingip_id = sa.Column(
        sa.String(36), sa.ForeignKey("floatingips.id", ondelete="SET NULL"), index=True
    )
    stage = sa.Column(sa.String(16), nullable=False)
    enabled = sa.Column(sa.Boolean, nullable=False)
    # Why the last attempt gave it no address.
    reason = sa.Column(sa.String(REASON_LENGTH))
    created_at = sa.Column(sa.DateTime, nullable=False)
