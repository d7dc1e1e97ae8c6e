"""Reads and writes what is known of each port."""

import dataclasses
from typing import Any

import sqlalchemy as sa
from neutron.db import models_v2
from neutron.db.models import l3, port_forwarding
from neutron_lib import constants, exceptions
from neutron_lib.db import api as db_api
from neutron_lib.db import standard_attr
from oslo_db import exception as db_exceptions
from oslo_utils import timeutils

from l3_route_agent.server.automatic import models, rules
from l3_route_agent.server.automatic.rules import Action, Claim, Stage

claims = models.AutoFloatingIp.__table__
ports = models_v2.Port.__table__
floating_ips = l3.FloatingIP.__table__
_settings = models.AutoFloatingNetwork.__table__
_attributes = standard_attr.StandardAttribute.__table__
_forwards = port_forwarding.PortForwarding.__table__
_fixed_ips = models_v2.IPAllocation.__table__
_others = floating_ips.alias("other_floating_ips")

IS_VM = ports.c.device_owner.startswith(constants.DEVICE_OWNER_COMPUTE_PREFIX)
_HAS_OWN_ADDRESS = sa.or_(
    sa.exists().where(
        _others.c.fixed_port_id == ports.c.id,
        _others.c.id.is_distinct_from(claims.c.floatingip_id),
    ),
    sa.exists().where(_forwards.c.internal_neutron_port_id == ports.c.id),
)
_HAS_TARGET = sa.exists().where(
    _fixed_ips.c.port_id == floating_ips.c.fixed_port_id,
    _fixed_ips.c.ip_address == floating_ips.c.fixed_ip_address,
)
_IS_ITS_CLAIM = claims.c.port_id == ports.c.id


class ChangedMeanwhile(exceptions.Conflict):
    message = "The automatic floating IP of port %(port_id)s was changed meanwhile."


def _select(source: Any, port_id: Any) -> sa.Select[Any]:
    return sa.select(
        port_id.label("port_id"),
        *(ports.c.project_id, ports.c.network_id, ports.c.device_id),
        *(claims.c.stage, claims.c.enabled, claims.c.floatingip_id, claims.c.reason),
        *(floating_ips.c.floating_ip_address, floating_ips.c.fixed_port_id),
        floating_ips.c.last_known_router_id,
        _attributes.c.description,
        _HAS_TARGET.label("has_target"),
        _settings.c.floating_network_id,
        IS_VM.label("is_vm"),
        _HAS_OWN_ADDRESS.label("has_own_address"),
    ).select_from(
        source.outerjoin(_settings, _settings.c.network_id == ports.c.network_id)
        .outerjoin(floating_ips, floating_ips.c.id == claims.c.floatingip_id)
        .outerjoin(_attributes, _attributes.c.id == floating_ips.c.standard_attr_id)
    )


# The oldest first, so that it is the first to get an address that comes free.
CLAIMED = _select(claims.outerjoin(ports, _IS_ITS_CLAIM), claims.c.port_id).order_by(
    claims.c.created_at
)
UNCLAIMED = _select(ports.outerjoin(claims, _IS_ITS_CLAIM), ports.c.id).where(
    claims.c.port_id.is_(None), IS_VM, _settings.c.network_id.is_not(None)
)


def of_port(port_id: str) -> list[sa.Select[Any]]:
    return [
        CLAIMED.where(claims.c.port_id == port_id),
        UNCLAIMED.where(ports.c.id == port_id),
    ]


def facts(row: Any) -> rules.Facts:
    claim = address = None
    if row.stage is not None:
        claim = Claim(Stage(row.stage), row.enabled, row.floatingip_id)
    if row.floating_ip_address is not None:
        address = rules.Address(
            row.fixed_port_id, row.description, bool(row.has_target)
        )
    return rules.Facts(
        row.port_id,
        bool(row.is_vm),
        row.floating_network_id,
        bool(row.has_own_address),
        claim,
        address,
    )


def read(session: Any, port_id: str) -> Any:
    """The port's row, or None if this plugin has nothing to do with it."""
    rows = (session.execute(query).first() for query in of_port(port_id))
    return next(filter(None, rows), None)


def lock(session: Any, *conditions: Any) -> Any:
    """The claim as last committed, whatever the transaction's snapshot has."""
    return session.execute(
        sa.select(claims).where(*conditions).with_for_update()
    ).first()


def change(session: Any, port_id: str, *conditions: Any, **values: Any) -> bool:
    """Returns whether the port has a claim that meets the conditions."""
    update = claims.update().where(claims.c.port_id == port_id, *conditions)
    return bool(session.execute(update.values(**values)).rowcount)


@db_api.retry_if_session_inactive()
def advance(context: Any, port_id: str) -> tuple[Action | None, Any]:
    """Takes every step that needs only the database. Returns the next, and the row."""
    with db_api.CONTEXT_WRITER.using(context) as session:
        while row := read(session, port_id):
            known = facts(row)
            step = rules.next_step(known)
            if step is not Action.FORGET and not isinstance(step, Claim):
                return step, row
            _replace(
                session, port_id, known.claim, step if isinstance(step, Claim) else None
            )
    return None, None


def _replace(session: Any, port_id: str, old: Claim | None, new: Claim | None) -> None:
    """Has the transaction retried if another has changed the claim meanwhile."""
    values = dataclasses.asdict(new) if new else {}
    if old is None:
        now = timeutils.utcnow()
        session.execute(
            claims.insert().values(port_id=port_id, created_at=now, **values)
        )
        return
    write = claims.update().values(reason=None, **values) if new else claims.delete()
    same = write.filter_by(port_id=port_id, **dataclasses.asdict(old))
    if not session.execute(same).rowcount:
        raise db_exceptions.RetryRequest(ChangedMeanwhile(port_id=port_id))


@db_api.retry_if_session_inactive()
def explain(context: Any, port_id: str, reason: str) -> None:
    with db_api.CONTEXT_WRITER.using(context) as session:
        is_waiting = claims.c.stage == Stage.WAITING
        change(session, port_id, is_waiting, reason=reason[: models.REASON_LENGTH])
