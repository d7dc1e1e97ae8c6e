"""Prometheus metrics. A scrape takes no lock that an update needs."""

import collections
import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from wsgiref.simple_server import WSGIServer

import prometheus_client
from oslo_log import log
from prometheus_client import core, registry

from l3_route_agent.agent.status.node import NodeStatus
from l3_route_agent.agent.status.readiness import Readiness
from l3_route_agent.dataplane import entrypoints
from l3_route_agent.dataplane.counters import Counters
from l3_route_agent.dataplane.namespaces import NamespaceMissing
from l3_route_agent.model import ip, names
from l3_route_agent.model.checks import Target
from l3_route_agent.model.faults import Condition, Fault
from l3_route_agent.model.health import Health
from l3_route_agent.model.routes import State
from l3_route_agent.model.status import Sync
from l3_route_agent.state import State as Folder

LOG = log.getLogger(__name__)

_PREFIX = "l3_route_agent"
_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10)
ERROR_KINDS = ("payload", "pass", "object")


class Summary(NamedTuple):
    sync: Sync
    routes: Mapping[State, int]
    namespaces: Sequence[str]
    role: str | None
    project_id: str
    # How many there are of each cause and owner.
    faults: Mapping[Fault, int]
    # Of its interfaces, each with its network's id.
    subnets: Sequence[tuple[ip.Prefix, str]]
    on_news: Callable[[], None]

    def own(self, router_id: str) -> list[str]:
        """Its namespaces, but for one that it shares."""
        return [n for n in names.own_namespaces(router_id) if n in self.namespaces]


class Metrics(registry.Collector):
    def __init__(
        self,
        health: Callable[[str], Mapping[Target, Health]],
        readiness: Readiness,
        per_floating_ip: bool,
        summaries: dict[str, Summary],
        node: NodeStatus,
        state: Folder,
    ) -> None:
        self._node = node
        self._state = state
        self._readiness = readiness
        self._health = health
        self._per_floating_ip = per_floating_ip
        self.summaries = summaries
        self._registry = prometheus_client.CollectorRegistry()
        self.phase_seconds = prometheus_client.Histogram(
            f"{_PREFIX}_reconcile_duration_seconds",
            "Time that passes spend in each phase.",
            ["phase"],
            buckets=_BUCKETS,
            registry=self._registry,
        )
        self.errors = prometheus_client.Counter(
            f"{_PREFIX}_errors",
            "Refused payloads, passes that broke off, and objects that failed alone.",
            ["kind"],
            registry=self._registry,
        )
        for kind in ERROR_KINDS:
            self.errors.labels(kind)
        self.repairs = prometheus_client.Counter(
            f"{_PREFIX}_drift_repairs",
            "Times that drift was found.",
            registry=self._registry,
        )
        self.nat_logged = prometheus_client.Counter(
            f"{_PREFIX}_nat_log_connections",
            "Connections that the NAT log has taken.",
            registry=self._registry,
        )
        self.nat_dropped = prometheus_client.Counter(
            f"{_PREFIX}_nat_log_dropped",
            "Connections that the NAT log has missed.",
            registry=self._registry,
        )
        self._registry.register(self)
        self._server: WSGIServer | None = None

    def serve(self, host: str, port: int) -> None:
        try:
            self._server, _ = prometheus_client.start_http_server(
                port, host, self._registry
            )
        except OSError as error:
            # Routers matter more than their metrics.
            LOG.error(
                "No metrics: cannot listen on %s port %d (%s). Change "
                "metrics_host or metrics_port",
                *(host, port, error),
            )

    def stop(self) -> None:
        if self._server:
            self._server.shutdown()
            self._server.server_close()

    def collect(self) -> Iterator[core.Metric]:
        summaries = self.summaries.copy()
        routes: collections.Counter[State] = collections.Counter()
        health: collections.Counter[Health] = collections.Counter()
        for summary in summaries.values():
            routes.update(summary.routes)
        for namespace in {
            name for each in summaries.values() for name in each.namespaces
        }:
            health.update(self._health(namespace).values())
        syncs = collections.Counter(summary.sync for summary in summaries.values())
        probed = [
            each for each in Health if each not in (Health.UNPROBED, Health.DOUBTFUL)
        ]
        yield _tally(
            "routers", "Routers", "state", {each: syncs[each] for each in Sync}
        )
        yield _tally(
            "routes", "Extra routes", "state", {each: routes[each] for each in State}
        )
        yield _tally(
            "nexthops",
            "Probed nexthops",
            "health",
            {each: health[each] for each in probed},
        )
        roles = collections.Counter(summary.role for summary in summaries.values())
        yield _tally(
            "ha_routers",
            "HA routers",
            "role",
            {each: roles[each] for each in ("active", "standby")},
        )
        ready = int(self._readiness.ready)
        yield core.GaugeMetricFamily(
            f"{_PREFIX}_ready", "1 once the first full sync is in the kernel.", ready
        )
        yield from _node_health(self._node)
        per_router = [
            *_router_health(summaries, self._state, self._node),
            *_router_traffic(counters := self._read_counters(summaries)),
            *(_floating_ip_traffic(counters) if self._per_floating_ip else ()),
        ]
        for family in per_router:
            for sample in family.samples:
                project_id = summaries[sample.labels["router_id"]].project_id
                sample.labels["project_id"] = project_id
            yield family

    def _read_counters(self, summaries: Mapping[str, Summary]) -> dict[str, Counters]:
        """The states must still go out when the kernel cannot be read."""
        counters: dict[str, Counters] = {}
        wanted = [
            (router_id, namespace)
            for router_id, summary in summaries.items()
            for namespace in summary.own(router_id)
        ]
        for router_id, namespace in wanted:
            try:
                found = Counters(
                    *entrypoints.read_counters(namespace, self._per_floating_ip)
                )
                counters[router_id] = found.plus(counters.get(router_id))
            except NamespaceMissing:
                # Its sync state says so.
                continue
            except Exception as error:
                LOG.warning("This scrape lacks traffic counters: %r", error)
                break
        return counters


def _tally(name: str, what: str, label: str, counts: Mapping[Any, int]) -> core.Metric:
    family = _gauge(name, f"{what}, by {label}.", label)
    for value, count in counts.items():
        family.add_metric([value.replace(" ", "_")], count)
    return family


def _gauge(name: str, text: str, *labels: str) -> core.GaugeMetricFamily:
    return core.GaugeMetricFamily(f"{_PREFIX}_{name}", text, labels=labels)


def _node_health(node: NodeStatus) -> Iterator[core.Metric]:
    found, usage = node.conditions(), node.usage
    conditions = _gauge("node_condition", "1 while the node has it.", "condition")
    for each in Condition:
        # Only a scrape that fails can tell of these.
        if each not in (Condition.AGENT_STOPPED, Condition.AGENT_UNRESPONSIVE):
            conditions.add_metric([each], each in found)
    limit = _gauge("conntrack_entries_limit", "What each namespace may track.")
    if usage.conntrack_limit:
        limit.add_metric([], usage.conntrack_limit)
    entries = _gauge("neighbour_entries", "In all namespaces together.", "family")
    limits = _gauge("neighbour_entries_limit", "The kernel's gc_thresh3.", "family")
    for version, table in usage.neighbours.items():
        entries.add_metric([f"ipv{version}"], table.entries)
        limits.add_metric([f"ipv{version}"], table.limit)
    yield from (conditions, limit, entries, limits)


def _router_health(
    summaries: Mapping[str, Summary], state: Folder, node: NodeStatus
) -> Iterator[core.Metric]:
    labels = "router_id", "cause", "owner"
    degraded = _gauge(
        "router_degraded", "Faults that keep traffic from flowing.", *labels
    )
    notices = _gauge("router_notices", "Faults behind a router that works.", *labels)
    pauses = _gauge(
        "router_paused_seconds", "For how long repair is paused.", "router_id"
    )
    drains = _gauge(
        "router_drained_seconds", "For how long it is drained.", "router_id"
    )
    refused = core.CounterMetricFamily(
        f"{_PREFIX}_router_refused_connections",
        "First packets that were dropped at the router's cap.",
        labels=["router_id"],
    )
    counts = node.usage.refused
    for router_id, summary in summaries.items():
        for fault, count in summary.faults.items():
            family = degraded if fault.degrades else notices
            family.add_metric([router_id, fault.cause, fault.owner], count)
        if since := state.drained_at(router_id):
            drains.add_metric([router_id], time.time() - since)
        if since := state.paused.added_at(router_id):
            pauses.add_metric([router_id], time.time() - since)
        if capped := counts.keys() & summary.namespaces:
            refused.add_metric([router_id], sum(counts[each] for each in capped))
    yield from (degraded, notices, pauses, drains, refused)


def _router_traffic(counters: Mapping[str, Counters]) -> Iterator[core.Metric]:
    connections = _gauge(
        "router_conntrack_entries", "Tracked connections.", "router_id"
    )
    for router_id, found in counters.items():
        connections.add_metric([router_id], found.connections)
    yield connections
    measures = itertools.product(("packets", "bytes"), ("receive", "transmit"))
    for position, (unit, direction) in enumerate(measures):
        family = core.CounterMetricFamily(
            f"{_PREFIX}_router_{direction}_{unit}",
            f"The {unit} that a router's port has counted on {direction}.",
            labels=["router_id", "device"],
        )
        for router_id, found in counters.items():
            for device, values in found.devices.items():
                family.add_metric([router_id, device], values[position])
        yield family


def _floating_ip_traffic(counters: Mapping[str, Counters]) -> Iterator[core.Metric]:
    for position, unit in enumerate(("packets", "bytes")):
        for direction, preposition in (("receive", "to"), ("transmit", "from")):
            family = core.CounterMetricFamily(
                f"{_PREFIX}_floating_ip_{direction}_{unit}",
                f"The {unit} {preposition} a floating IP.",
                labels=["router_id", "floating_ip"],
            )
            for router_id, found in counters.items():
                by_address = found.received if direction == "receive" else found.sent
                for address, values in by_address.items():
                    family.add_metric([router_id, ip.show(address)], values[position])
            yield family
