"""Faults in routers of every kind, on four nodes, beside routers that carry traffic."""

import collections
import contextlib
import functools
import itertools
import random
import threading
import time

import psutil

from functional.cluster import base, sites
from functional.sandbox import config, queues
from functional.sandbox.cloud import PROJECT
from functional.sandbox.nodes import TRUNK
from functional.sandbox.processes import CommandFailed
from functional.sandbox.waiting import map_at_once, side_by_side, wait_until
from functional.soak import changes, edits
from functional.stack.traffic import Path, Traffic, wait_for_paths
from l3_route_agent.dataplane.context import privileged
from l3_route_agent.model.uplink import Pair

_UPLINK = Pair(config.PHYSICAL_BRIDGE, TRUNK)
_SETTINGS = {
    "l3_route_agent": {
        "max_connections_per_router": 100_000,
        "nat_log_megabytes": 8,
        "metrics_per_floating_ip": True,
        "ecmp_idle_timer": 5,
        "gateway_uplinks": str(_UPLINK),
    }
}
_CHECKED = "172.18.0.1"
# In each period: changes through the API, edits, and then the death of processes.
_CHANGES, _ROUNDS_OF_EDITS, _KILLS = 16, 30, 4
_PERIODS_BETWEEN_CRASHES = 3
# The userspace datapath drops some frames of any port as it adds or removes another.
_MOST_IN_A_ROW, _MOST_LOST = 1, 0.005
_RESTORING_SECONDS, _SLOW_SECONDS, _SETTLE_SECONDS, _BUILDING_SECONDS = 5, 15, 120, 600


class Victim(sites.Site):
    """With every feature that its kind has."""

    def __init__(self, cloud, public, upstream, kind, nodes, seeded):
        super().__init__(cloud, public, upstream, kind, nodes)
        self.names = [prefix + self.router.id for prefix in ("qrouter-", "snat-")]
        if kind == "dvr":
            self.names.append(f"fip-{public.id}")
        for distance, host in enumerate(self.appliances, 1):
            host.add_address(_CHECKED, "lo")
            route = cloud, self.router, _CHECKED, host.address()
            sites.static_route(*route, distance=distance, health_check={"type": "icmp"})
        self.paths.append(
            sites.port_forward(cloud, public, upstream, self.appliances[1], kind)
        )
        number = 1 + list(sites.KINDS).index(kind)
        self._add_scope(cloud, f"10.{100 + number}.0.0/24")
        if not self.router.is_distributed:
            self._add_gateway(cloud, f"198.19.{number}.")
        cidrs = (
            (f"10.{number}.{n}.0/24", f"2001:db8:b:{number}{n}::/64") for n in (1, 2)
        )
        self.churn = changes.Churn(
            cloud, cidrs.__next__, seeded, self.router, public, upstream, nodes[0]
        )

    def _add_scope(self, cloud, cidr):
        common = {"name": cidr, "project_id": PROJECT}
        scope = cloud.api.create_address_scope(ip_version=4, **common)
        pool = cloud.api.create_subnet_pool(
            prefixes=[cidr], address_scope_id=scope.id, **common
        )
        cloud.attach(self.router, cloud.network("scoped", cidr, subnet_pool_id=pool.id))

    def _add_gateway(self, cloud, prefix):
        other = cloud.network("other", f"{prefix}0/24", external=True)
        cloud.physical_host("provider", other, f"{prefix}1/24")
        body = {"router": {"external_gateways": [{"network_id": other.id}]}}
        cloud.api.add_external_gateways(self.router.id, body)


def _wired(site):
    """One at a time, or the server falls so far behind that its calls time out."""
    wait_for_paths(site.paths, _BUILDING_SECONDS)
    return site


def _gateway(node, *words):
    node.run(*node.command_words, "gateway", *words)


def _insert_gateway_bridge(node):
    _gateway(node, "setup", "--boot-is-arranged")


class ClusterSoak:
    def __init__(self, seed, log=print):
        self._random, self._log = random.Random(seed), log
        self.cluster, cloud, public, upstream = base.shared()
        self._nodes = list(self.cluster.nodes.values())
        map_at_once(self._restart_agent, self._nodes)
        map_at_once(_insert_gateway_bridge, self._nodes)
        hosts = self._nodes[2:]
        # A network of their own, since its routers share a fip- namespace.
        other = sites.outside(cloud)
        self._bystanders = [
            _wired(sites.Site(cloud, *other, kind, hosts)) for kind in sites.KINDS
        ]
        self._victims = [
            _wired(Victim(cloud, public, upstream, kind, hosts, self._random))
            for kind in sites.KINDS
        ]
        plain = cloud.network("unrouted", "10.99.0.0/24")
        a, b = (cloud.vm("unrouted", plain, node=each) for each in hosts)
        self._unrouted = Path("no router", a, b, b.address(), a.address())
        self.changes = collections.Counter()
        self.faults = collections.Counter()
        self._counting = threading.Lock()
        self.sent = self._missed = 0
        self.lost = collections.Counter()

    def run(self, fault_count, seconds):
        """Returns what the bystanders lost. A router that does not recover raises."""
        deadline, failures = time.monotonic() + seconds, []
        paths = [self._unrouted, *(p for each in self._bystanders for p in each.paths)]
        for period in itertools.count(1):
            self._settle()
            if self.faults.total() >= fault_count:
                return failures
            if time.monotonic() > deadline:
                raise TimeoutError(f"out of time after {self.faults.total()} faults")
            with Traffic(paths, interval=0.25, limit=seconds) as traffic:
                self._change()
                for _ in range(_ROUNDS_OF_EDITS):
                    self._edit()
                for _ in range(_KILLS):
                    self._kill()
                self._settle()
            self.sent += traffic.sent
            for each in traffic.faults():
                self._log(f"period {period}: {each}")
            self.lost += traffic.lost
            failures += (
                f"period {period}: {name} lost {count}"
                for name, count in traffic.lost.items()
                if count > _MOST_LOST * traffic.sent / len(paths)
            )
            failures += (
                f"period {period}: {e}" for e in traffic.faults(_MOST_IN_A_ROW)
            )
            # These two cost the bystanders traffic by rights.
            self._delete_flows()
            if period % _PERIODS_BETWEEN_CRASHES == 0:
                self._crash()

    def _change(self):
        for _ in range(_CHANGES):
            victim = self._random.choice(self._victims)
            for name in self._random.choice(victim.churn.choices())():
                self.changes[name] += 1
                self._log(f"change {self.changes.total()}: {victim.kind}: {name}")
        self._settle()

    def _edit(self):
        """One edit of each victim, all at once. They share a fip- namespace."""
        chosen = []
        for victim in self._victims:
            places = itertools.product(self._nodes, victim.names)
            present = [(n, name) for n, name in places if n.namespace(name).exists()]
            chosen.append((victim, *self._random.choice(present)))
        plans = []
        for victim, node, name in [c for c in chosen if "fip-" in c[2]] or chosen:
            found = edits.possible(node.namespace(name), name)
            kind = self._random.choice(sorted(found))
            command = self._random.choice(found[kind])
            edit = victim, node, name, kind, command
            plans.append(functools.partial(self._break, *edit))
        side_by_side(*plans)
        map_at_once(lambda each: wait_for_paths(each.paths, 120), self._victims)

    def _break(self, victim, node, name, kind, command):
        namespace = node.namespace(name)
        roles, before = self._roles(victim), edits.contents(namespace)
        runner = node if command.startswith(("ovs-vsctl", "ip netns")) else namespace
        try:
            runner.run(*command.split())
        except CommandFailed as error:
            # Now and then a change of role, or of health, has just removed its object.
            self._missed += 1
            if self._missed > 2 + self.faults.total() / 100:
                raise
            self._log(f"not counted: {error}")
            return
        self._count(kind, f"{victim.kind}, {node}, {name.split('-')[0]}: {command}")
        began = time.monotonic()

        def changed():
            now = edits.contents(namespace)
            return {k: (before[k], now[k]) for k in before if before[k] != now[k]}

        def differences():
            try:
                has_moved, found = self._roles(victim) != roles, changed()
            except CommandFailed as error:
                return str(error)
            # The role, a nexthop's health, and what a rebuild allocates may differ.
            may_differ = has_moved or time.monotonic() - began > _RESTORING_SECONDS
            check = functools.partial(node.command, "check", victim.router.id)
            if found and may_differ and check().returncode == 0:
                if found := list(changed()):
                    self._log(f"after `{command}`, only `check` agrees: {found}")
                return {}
            return found

        wait_until(
            lambda: not differences(),
            lambda: f"{name} on {node} to recover from `{command}`: {differences()}",
            _SETTLE_SECONDS,
        )
        if (seconds := time.monotonic() - began) > _SLOW_SECONDS:
            self._log(f"`{command}` took {seconds:.0f} s to recover from")

    def _roles(self, victim):
        router = victim.router
        prefix = "snat-" if router.is_distributed else "qrouter-"
        return router.is_ha and self.cluster.holders(router, victim.gateway, prefix)

    def _kill(self):
        node = self._random.choice(self._nodes)
        words = {"kill the daemon": privileged.pypath}
        for victim in self._victims:
            words[f"kill keepalived of {victim.kind}"] = (
                f"{victim.router.id}/keepalived.conf"
            )
        running = {
            name: found for name, word in words.items() if (found := node.named(word))
        }
        name = self._random.choice(["kill the agent", *running])
        self._count(name, node)
        if name in running:
            for each in running[name]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.kill()
        else:
            node.l3_agent.kill_group()
            wait_until(
                lambda: not node.named("neutron-l3-agent:"), "its workers to end"
            )
            self._restart_agent(node)

    def _crash(self):
        node = self._random.choice(self._nodes[:2])
        self._count("crash a network node", node)
        # A node of the test bed boots with its trunk in the physical bridge.
        _gateway(node, "teardown")
        node.crash()
        self.cluster.start_node(node, overrides=_SETTINGS)
        _insert_gateway_bridge(node)

    def _delete_flows(self):
        node = self._random.choice(self._nodes)
        self._count("delete the gateway bridge's flows", node)

        def flows():
            listed = node.run("ovs-ofctl", "dump-flows", "--no-stats", _UPLINK.bridge)
            return len(listed.splitlines())

        before = flows()
        node.run("ovs-ofctl", "del-flows", _UPLINK.bridge)
        wait_until(lambda: flows() == before, lambda: f"{before} flows, not {flows()}")

    def _restart_agent(self, node):
        self.cluster.restart_agent(node, overrides=_SETTINGS)

    def _count(self, name, where):
        with self._counting:
            self.faults[name] += 1
            self._log(f"fault {self.faults.total()}: {name}: {where}")

    def _settle(self):
        def settle(node):
            wait_until(
                lambda: node.command("check", "--server").returncode == 0,
                lambda: f"{node} to match: {node.command('check', '--server')}",
                _SETTLE_SECONDS,
            )

        queues.deepen_all(self.cluster)
        for each in (*self._bystanders, *self._victims):
            wait_for_paths(each.paths, _SETTLE_SECONDS)
        map_at_once(settle, self._nodes)
