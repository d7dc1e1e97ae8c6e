"""Work that the plugins do outside requests: periodic, or after one."""

import functools
import time
from collections.abc import Callable, Iterable
from typing import Any

import sqlalchemy as sa
from neutron import worker
from neutron.db.models import l3
from neutron_lib import constants
from neutron_lib import context as neutron_context
from neutron_lib.db import api as db_api
from neutron_lib.exceptions import l3 as l3_exceptions
from neutron_lib.plugins import constants as plugin_constants
from neutron_lib.plugins import directory
from oslo_log import log

from l3_route_agent.server import compat

LOG = log.getLogger(__name__)

INTERVAL = 10
_LONGEST_REST = 300


def router_plugin() -> Any:
    return directory.get_plugin(plugin_constants.L3)


def admin_for(context: Any) -> Any:
    """With a session of its own, and without the request's If-Match."""
    own = neutron_context.Context(request_id=context.request_id, overwrite=False)
    return own.elevated()


def has_committed(context: Any) -> bool:
    """Some AFTER events come within a caller's transaction. A sweep follows those."""
    return not db_api.is_session_active(context.session)


@db_api.retry_if_session_inactive()
def rows(context: Any, *queries: Any) -> list[Any]:
    """From one snapshot, so a row that changes meanwhile is in just one answer."""
    with db_api.CONTEXT_READER.using(context) as session:
        return [row for query in queries for row in session.execute(query)]


class _Retries:
    """What keeps failing is swept ever less often. Requests are not held back."""

    def __init__(self) -> None:
        # By id: when it last failed, and how long it rests from then.
        self._failed: dict[str, tuple[float, float]] = {}

    def is_due(self, item_id: str) -> bool:
        return sum(self._failed.get(item_id, (0, 0))) <= time.monotonic()

    def postpone(self, item_id: str) -> None:
        now = time.monotonic()
        recent = {
            each: (at, rest)
            for each, (at, rest) in self._failed.items()
            if now - at < 2 * _LONGEST_REST
        }
        _, rest = recent.get(item_id, (0, INTERVAL / 4))
        self._failed = recent | {item_id: (now, min(2 * rest, _LONGEST_REST))}


retries = _Retries()


def each_alone(work: Callable[[str], object], ids: Iterable[str], what: str) -> None:
    for each in ids:
        try:
            work(each)
        except Exception:
            LOG.exception("Could not %s %s. A sweep will try again", what, each)
            retries.postpone(each)


def periodic(*sweeps: Callable[[Any], None]) -> Any:
    """A worker for neutron-periodic-workers."""

    def run() -> None:
        for sweep in sweeps:
            # An error would end Neutron's loop for good.
            try:
                sweep(neutron_context.get_admin_context())
            except Exception:
                LOG.exception("A sweep failed. The next is in %d s", INTERVAL)

    return worker.PeriodicWorker(run, INTERVAL, initial_delay=0)


class _Reminder:
    """Tells agents once more of each floating IP that has a router and is DOWN.

    A server that dies just after its commit tells nobody, and has no caller to retry.
    """

    def __init__(self) -> None:
        self._told: set[tuple[str, ...]] = set()

    def __call__(self, context: Any) -> None:
        table = l3.FloatingIP
        query = sa.select(table.id, table.router_id, table.fixed_port_id).where(
            table.status == constants.FLOATINGIP_STATUS_DOWN,
            table.router_id.is_not(None),
            table.fixed_port_id.is_not(None),
        )
        down = {tuple(row) for row in rows(context, query)}
        new, self._told = down - self._told, down
        each_alone(
            functools.partial(self._tell, context),
            (floating_ip_id for floating_ip_id, *_ in new),
            "tell agents of floating IP",
        )

    @staticmethod
    def _tell(context: Any, floating_ip_id: str) -> None:
        plugin = router_plugin()
        try:
            floating_ip = plugin.get_floatingip(context, floating_ip_id)
        except l3_exceptions.FloatingIPNotFound:
            return
        compat.NOTIFY_OF_FLOATING_IP(plugin, context, floating_ip)


remind_agents = _Reminder()
