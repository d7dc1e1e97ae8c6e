"""All that HA routers lose at a drain, a cut uplink and the death of their node."""

import contextlib
import signal
import statistics
import sys
import time

import psutil
import pymysql

from benchmarks import work
from benchmarks.ha_fleet import Fleet, Losses, run_first
from functional.sandbox import config
from functional.sandbox.cloud import Cloud
from functional.sandbox.cluster import Cluster
from functional.sandbox.stack import EXTENSION

_AFTER_SECONDS = 30
_FLOATING_IPS = 250
_PATIENCE_SECONDS = 1200
_CALMING_SECONDS = 90
_ROOTWRAP = config.root_helper("l3", filter_folders=[config.CHECKOUT / "rootwrap.d"])
_SHARED = {
    # The server shares two cores with everything else.
    "DEFAULT": {"rpc_response_timeout": 600},
    "agent": {
        "root_helper_daemon": _ROOTWRAP.replace("rootwrap ", "rootwrap-daemon ", 1)
    },
}
_FAST = {"l3_route_agent": {"ha_fast_failover": True}}
_CONTENDERS = {
    "ours": ((EXTENSION,), {}),
    # Without it, stock never notices its uplink.
    "stock": ((), {"DEFAULT": {"ha_vrrp_health_check_interval": 5}}),
}


class Bed:
    def __init__(self, count):
        modes = {"net1": "legacy", "net2": "legacy", "compute": "legacy"}
        self.cluster = cluster = Cluster(modes, _SHARED).start()
        self.cloud = cloud = Cloud(cluster)
        self.first, self.second, compute = cluster.nodes.values()
        for node in cluster.nodes.values():
            node.l3_agent.stop()
        (unused,) = cloud.api.agents(host=compute.name, binary="neutron-l3-agent")
        cloud.api.delete_agent(unused)
        pool = [{"start": "198.18.1.1", "end": "198.18.2.254"}]
        self.public = cloud.network(
            "public", "198.18.0.0/16", external=True, allocation_pools=pool
        )
        self.outside = cloud.physical_host("outside", self.public, "198.18.0.1/16")
        self.fleet = Fleet(cloud, self.public, compute, count)
        self.count = count
        self.prefer_switches()
        if count == 1:
            self.fleet.add_floating_ips(_FLOATING_IPS)

    def processes(self, node, name):
        """Without their own children."""
        found = {}
        for each in psutil.Process(node.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                if each.name() == name and each.status() != psutil.STATUS_ZOMBIE:
                    found[each.pid] = each, each.ppid()
        return [each for each, parent in found.values() if parent not in found]

    def prefer_switches(self):
        """A kernel's datapath forwards ahead of every process, and so should these."""
        for each in (self.cluster, *self.cluster.nodes.values()):
            # Only the thread that forwards: all of them would starve the machine.
            run_first(each.ovs.vswitchd.pid)

    def wait_for(self, condition, what):
        """Seldom, since looking takes from the routers' two processors."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(what)
            time.sleep(2)
        print(time.strftime("%X"), what, file=sys.stderr, flush=True)

    def wait_for_rest(self, active, losses):
        def is_bound():
            fields = ["status", "binding:host_id"]
            owners = [
                "network:router_gateway",
                "network:ha_router_replicated_interface",
            ]
            query = {"device_owner": owners, "fields": fields}
            ports = self.cloud.api.get("/ports", params=query).json()["ports"]
            return {tuple(map(p.get, fields)) for p in ports} == {
                ("ACTIVE", active.name)
            }

        self.wait_for(lambda: losses.is_whole(1), "every router to forward")
        self.wait_for(lambda: time.sleep(5) or is_bound(), f"all to be on {active}")
        # Busy switches may never stop losing a little. A row of its own shows that.
        until = time.monotonic() + _CALMING_SECONDS
        self.wait_for(lambda: losses.is_whole(15) or time.monotonic() > until, "rest")

    def start(self, node, contender):
        self.cluster.restart_agent(node, *_CONTENDERS[contender], wait=False)
        self.wait_for_keepalived(node)
        done = [f"Finished a router update for {r.id}" for r, *_ in self.fleet.routers]
        self.wait_for(
            lambda: all(map(node.l3_agent.log().__contains__, done)), f"{node}'s sync"
        )
        if contender == "stock":
            self.wait_for(lambda: node.command("release").returncode == 0, "release")

    def bring_back(self):
        """The killed node returns as a standby, and so as the second."""
        node = self.first
        node.set_management(up=True)
        self.wait_for(lambda: self.stop_keepalived(node), "its keepalived to stop")
        node.set_cable(up=True)
        self.wait_for_keepalived(node)
        self.first, self.second = self.second, node

    def stop_keepalived(self, node):
        """Returns whether it had stopped already."""
        running = self.processes(node, "keepalived")
        for each in running:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.terminate()
        return not running

    def wait_for_keepalived(self, node):
        self.wait_for(
            lambda: len(self.processes(node, "keepalived")) == self.count,
            f"keepalived on {node}",
        )

    def turn_on_fast_failover(self):
        for node in (self.second, self.first):
            self.cluster.restart_agent(node, (EXTENSION,), _FAST, wait=False)
            self.wait_for(
                lambda node=node: node.command("ready", "--wait=60").returncode == 0,
                f"{node} to be ready",
            )

    def drain(self, contender):
        """Stock has no drain: its keepalived is stopped, at the pace of ours."""
        if contender == "ours":
            assert self.first.command("drain").returncode == 0
            self.wait_for(lambda: self.has_radvd(self.second), "the drain")
            return
        for each in self.processes(self.first, "keepalived"):
            each.send_signal(signal.SIGTERM)
            time.sleep(1)

    def undrain(self, contender):
        if contender == "ours":
            assert self.first.command("undrain", "--no-return").returncode == 0
        else:
            # Its agent starts them again within a minute.
            self.wait_for_keepalived(self.first)

    def kill(self):
        """Returns after how long the server had the new roles, if within 30 s."""
        query = (
            "select count(*) from ha_router_agent_port_bindings join agents "
            "on l3_agent_id = agents.id where state = 'active' and host = %s"
        )
        socket = str(config.DATABASE_SOCKET)
        with (
            pymysql.connect(
                unix_socket=socket, database="neutron", autocommit=True
            ) as database,
            database.cursor() as cursor,
        ):
            began = time.monotonic()
            # A real crash would have the other nodes' processors clear up after it.
            self.first.set_cable(up=False)
            self.first.set_management(up=False)
            while time.monotonic() - began < _AFTER_SECONDS:
                cursor.execute(query, [self.second.name])
                if cursor.fetchone() == (self.count,):
                    return time.monotonic() - began
                time.sleep(0.1)
        return None

    def radvd_delay(self, since):
        """From that time of day until the second node's last radvd began."""
        self.wait_for(lambda: self.has_radvd(self.second), "radvd")
        started = (each.create_time() for each in self.processes(self.second, "radvd"))
        # The kernel counts from its boot, of which psutil knows only the second.
        boot = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
        return max(started) - psutil.boot_time() + boot - since

    def has_radvd(self, node):
        return len(self.processes(node, "radvd")) == self.count


def timed(what, seconds):
    return f"{what}, ms", seconds and seconds * 1e3


def losses_at(event, bed, losses, began):
    """Yields rows and ms, for all that is lost until 30 s from now."""
    until = time.monotonic() + _AFTER_SECONDS
    time.sleep(_AFTER_SECONDS + 1)
    lost = losses.lost_seconds(began, until)
    yield timed(f"Loss at {event}, the worst router", max(lost))
    if bed.count > 1:
        yield timed(f"Loss at {event}, the median router", statistics.median(lost))


def events(bed, contender):
    """The role goes to the second node, back to the first, and to the second again."""
    first, second, vlan = bed.first, bed.second, bed.public.vlan
    bed.start(first, contender)
    with Losses(bed.fleet, bed.outside, 0.005 if bed.count == 1 else 0.05) as losses:
        bed.wait_for(lambda: losses.is_whole(1), "the first node to be active")
        bed.start(second, contender)
        bed.wait_for_rest(first, losses)
        began = time.monotonic()
        bed.drain(contender)
        yield from losses_at("a drain", bed, losses, began)

        bed.undrain(contender)
        bed.wait_for_rest(second, losses)
        began = time.monotonic()
        second.set_vlan(vlan, up=False)
        yield from losses_at("a cut uplink", bed, losses, began)

        second.set_vlan(vlan, up=True)
        bed.wait_for_rest(first, losses)
        # Only now: roles that it moved by mistake would be missing from those events.
        if contender == "ours":
            bed.turn_on_fast_failover()
        yield from losses_at("no event", bed, losses, time.monotonic())
        yield "Roles that moved with no event", len(bed.processes(second, "radvd"))
        began, time_of_day = time.monotonic(), time.time()
        yield timed("From the kill until the server has the roles", bed.kill())
        yield from losses_at("a killed node", bed, losses, began)
        yield timed("From the kill until radvd runs", bed.radvd_delay(time_of_day))
    bed.bring_back()


def samples(count, runs):
    bed = Bed(count)
    for _ in range(runs):
        for contender in _CONTENDERS:
            for what, value in events(bed, contender):
                print(contender, what, value, file=sys.stderr, flush=True)
                yield f"Of {count}: {what}", contender, value


if __name__ == "__main__":
    work.publish(samples(*map(int, sys.argv[1:])))
