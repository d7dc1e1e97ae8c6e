"""Brings ports to what the rules want: one after a request, and all in a sweep."""

import functools
from collections.abc import Iterable
from typing import Any

from oslo_log import log

from l3_route_agent.server import sweeps
from l3_route_agent.server.automatic import addresses, claims, rules
from l3_route_agent.server.automatic.rules import Action

LOG = log.getLogger(__name__)

_FAILED = "The server failed to allocate an address, and will try again."

# Each cause that this run has met, with its reason. It is not tried again in the run.
Shortages = dict[object, str]


def after_request(context: Any, port_id: str) -> None:
    """Never raises: the VM must boot, and a sweep follows."""
    if sweeps.has_committed(context):
        admin = sweeps.admin_for(context)
        _reconcile_all(admin, sweeps.rows(admin, *claims.of_port(port_id)))


def sweep(context: Any) -> None:
    found = sweeps.rows(context, claims.CLAIMED, claims.UNCLAIMED)
    found = [row for row in found if sweeps.retries.is_due(row.port_id)]
    # Releases first, since they make room.
    _reconcile_all(context, sorted(found, key=lambda row: row.floatingip_id is None))


def _reconcile_all(context: Any, rows: Iterable[Any]) -> None:
    shortages: Shortages = {}

    def has_work(row: Any) -> bool:
        step = rules.next_step(claims.facts(row))
        if step is Action.ALLOCATE and row.reason:
            return bool(row.reason != _known_shortage(row, shortages))
        return step is not None

    sweeps.each_alone(
        functools.partial(_reconcile, context, shortages),
        (row.port_id for row in rows if has_work(row)),
        "bring up to date the automatic floating IP of port",
    )


def _reconcile(context: Any, shortages: Shortages, port_id: str) -> None:
    while True:
        action, row = claims.advance(context, port_id)
        if action is Action.RELEASE:
            addresses.release(context, row)
        elif action is None or not _allocate(context, row, shortages):
            return


def _known_shortage(row: Any, shortages: Shortages) -> str | None:
    return next(filter(None, map(shortages.get, addresses.causes(row))), None)


def _allocate(context: Any, row: Any, shortages: Shortages) -> bool:
    if (reason := _known_shortage(row, shortages)) is None:
        try:
            addresses.allocate(context, row)
        except addresses.Unavailable as error:
            reason = shortages[error.cause] = str(error)
        except Exception:
            claims.explain(context, row.port_id, _FAILED)
            raise
        else:
            return True
    if reason != row.reason:
        LOG.info("Port %s has no automatic floating IP: %s", row.port_id, reason)
        claims.explain(context, row.port_id, reason)
    return False
