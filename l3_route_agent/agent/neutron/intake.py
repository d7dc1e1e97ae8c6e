"""Puts our queue into the running agent, for which extensions have no hook."""

import inspect
import operator
import types
from collections.abc import Callable, Container
from typing import TYPE_CHECKING, Any

import oslo_messaging
from neutron.agent.common import resource_processing_queue
from neutron.agent.l3 import agent as stock
from neutron.agent.linux import ip_lib
from oslo_log import log

from l3_route_agent.agent.neutron import compat
from l3_route_agent.agent.neutron.update_queue import UpdateQueue
from l3_route_agent.agent.status.requests import Requests
from l3_route_agent.model import names

LOG = log.getLogger(__name__)

if TYPE_CHECKING:
    from neutron.agent.l3.agent import L3NATAgent as _Agent
else:
    _Agent = object


def loading_agent() -> Any:
    """The agent that is loading its extensions. It does not introduce itself."""
    callers = (each.frame.f_locals.get("self") for each in inspect.stack(0))
    return next(each for each in callers if isinstance(each, stock.L3NATAgent))


def add_to_heartbeat(agent: Any, add: Callable[[dict[str, Any]], None]) -> None:
    """``add`` gets what the agent is about to say of itself, if it reports at all."""

    def report_state() -> None:
        add(agent.agent_state)
        compat.REPORT_STATE(type(agent), agent)

    compat.REPORT_STATE.set(agent, report_state)


def install(agent: Any, requests: Requests) -> UpdateQueue:
    queue = UpdateQueue(
        lambda router_ids: agent.plugin_rpc.get_routers(agent.context, router_ids),
        agent.router_info,
    )
    vars(agent).update(
        _our_queue=queue,
        _our_requests=requests,
        _wants_sync=agent.fullsync,
        _syncs_asked=0,
    )
    own = type(agent)
    agent.__class__ = types.new_class(own.__name__, (_WithOurQueue, own))
    return queue


class _WithOurQueue(_Agent):
    """It goes before the agent's own class among a class's bases."""

    _our_queue: UpdateQueue
    _our_requests: Requests
    _wants_sync: bool
    _syncs_asked: int

    def _ignore_stock_queue(self, _queue: object) -> None:
        """The agent makes its own after it has loaded its extensions."""

    update_queue = compat.UPDATE_QUEUE.override(
        property(operator.attrgetter("_our_queue"), _ignore_stock_queue)
    )

    @property
    def fullsync(self) -> bool:
        return self._wants_sync

    @fullsync.setter
    def fullsync(self, wanted: bool) -> None:
        self._syncs_asked += wanted
        self._wants_sync = wanted

    def routers_updated(self, context: Any, routers: Any) -> None:
        # The agent's own context is in our own calls.
        if context is not self.context:
            ids = (each for each in routers or () if isinstance(each, str))
            self._our_requests.hear(ids, context.request_id)
        super().routers_updated(context, routers)

    @compat.FULL_SYNC.override
    def sync_all_routers(self, context: Any, ns_manager: Any) -> None:
        asked = self._syncs_asked
        with self._our_queue.syncing() as newer:
            try:
                compat.FULL_SYNC(super(), context, _Sparing(ns_manager, newer))
            except oslo_messaging.MessagingTimeout:
                raise
            except Exception:
                LOG.exception("The full sync failed; fetching its routers in parts")
                self._sync_in_parts(context, ns_manager)
            for router_id in list(newer):
                ns_manager.keep_router(router_id)
        # The agent has just cleared the flag, even if it was raised again meanwhile.
        if self._syncs_asked != asked:
            self.fullsync = True

    def _sync_in_parts(self, context: Any, ns_manager: Any) -> None:
        """One bad router fails each full sync, and the queue lets it fail alone."""
        router_ids = {*self.plugin_rpc.get_router_ids(context), *self.router_info}
        self._remove_unused_fip_namespaces(router_ids, ns_manager)
        for router_id in router_ids:
            self._our_queue.add(
                resource_processing_queue.ResourceUpdate(
                    router_id, stock.PRIORITY_SYNC_ROUTERS_TASK, stock.ADD_UPDATE_ROUTER
                )
            )
        self.fullsync = False

    def _remove_unused_fip_namespaces(
        self, router_ids: set[str], ns_manager: Any
    ) -> None:
        """With no payloads, only its veth pairs tell which routers use one."""
        ends = {names.device(names.FLOATING_END_PREFIX, each) for each in router_ids}
        for namespace in ns_manager.list_all():
            prefix, network_id = ns_manager.get_prefix_and_id(namespace)
            if prefix != names.FLOATING_NAMESPACE_PREFIX:
                continue
            # The manager itself would remove it later, while routers are being built.
            ns_manager.keep_ext_net(network_id)
            used = any(
                d.name in ends for d in ip_lib.IPWrapper(namespace).get_devices()
            )
            if not (used or network_id in compat.FIP_NAMESPACES.get(self)):
                ns_manager.ensure_router_cleanup(network_id)

    @compat.START_WORKERS.override
    def start_workers(self) -> None:
        self._our_queue.serve(self._process_next)

    def _process_next(self) -> bool:
        compat.PROCESS_UPDATE(self)
        return not compat.IS_EXITING.get(self)


class _Sparing:
    """The agent's manager of stale namespaces, less the routers with later news."""

    def __init__(self, manager: Any, newer: Container[str]) -> None:
        self._manager = manager
        self._newer = newer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._manager, name)

    def ensure_snat_cleanup(self, router_id: str) -> None:
        if router_id not in self._newer:
            self._manager.ensure_snat_cleanup(router_id)
