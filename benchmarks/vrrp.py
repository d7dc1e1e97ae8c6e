"""All that HA routers lose at a drain, a cut uplink and the death of their node."""

import contextlib
import signal
import statistics
import sys
import time
from pathlib import Path

import psutil

from benchmarks import work
from benchmarks.ha_fleet import Fleet, Losses, run_first, set_group_nice
from functional.sandbox import config, database
from functional.sandbox.cloud import Cloud
from functional.sandbox.cluster import Cluster
from functional.sandbox.processes import terminate
from functional.sandbox.stack import EXTENSION
from l3_route_agent.state import State

_AFTER_SECONDS = 30
_FLOATING_IPS = 250
_PATIENCE_SECONDS = 3600
_CALMING_SECONDS = 30
# The start of the address that only a router's active node has.
_VIRTUAL_ADDRESS = "169.254.0."
# neutron-keepalived-state-change, as the kernel shortens it.
_MONITOR = "neutron-keepali"
_ROOTWRAP = config.root_helper("l3", filter_folders=[config.CHECKOUT / "rootwrap.d"])
_SHARED = {
    # The server shares two cores with everything else.
    "DEFAULT": {"rpc_response_timeout": 600},
    "agent": {
        "root_helper_daemon": _ROOTWRAP.replace("rootwrap ", "rootwrap-daemon ", 1)
    },
}
_CONTENDERS = {
    "ours": ((EXTENSION,), {"l3_route_agent": {"ha_fast_failover": True}}),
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
            set_group_nice(each.ovs.vswitchd.pid, -10)

    def wait_for(self, condition, what):
        """Seldom, since looking takes from the routers' two processors."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(what)
            time.sleep(2)
        print(time.strftime("%X"), what, file=sys.stderr, flush=True)

    @contextlib.contextmanager
    def server_last(self):
        """With many routers, it gets only the processor time that the nodes leave."""
        daemons = (self.cluster.rpc_server, self.cluster.database) * (self.count > 1)
        with contextlib.ExitStack() as stack:
            for each in daemons:
                set_group_nice(each.pid, 19)
                stack.callback(set_group_nice, each.pid, 0)
            yield

    def wait_for_server(self):
        """Until it has rebound the ports, and has nothing else to do."""
        started = psutil.Process(self.cluster.rpc_server.pid)
        workers = started, *started.children(recursive=True)

        def busy_seconds():
            return sum(sum(each.cpu_times()[:2]) for each in workers)

        def is_done():
            before = busy_seconds()
            time.sleep(5)
            if busy_seconds() - before > 1:
                return False
            owners = [
                "network:router_gateway",
                "network:ha_router_replicated_interface",
            ]
            query = {"device_owner": owners, "fields": ["status"]}
            ports = self.cloud.api.get("/ports", params=query).json()["ports"]
            return {each["status"] for each in ports} == {"ACTIVE"}

        self.wait_for(is_done, "the server")

    @contextlib.contextmanager
    def at_rest(self, contender, active, standby):
        """Yields the traffic."""
        self.wait_for(
            lambda: self.gather_roles(contender, active, standby),
            f"every role to be on {active}",
        )
        # The server would need ten minutes for a hundred.
        if self.count == 1:
            self.wait_for_server()
        interval = 0.005 if self.count == 1 else 0.05
        with Losses(self.fleet, self.outside, standby, interval) as losses:
            self.wait_for(lambda: losses.is_whole(1), "every router to forward")
            # Busy switches may never stop losing a little. A row of its own shows that.
            until = time.monotonic() + _CALMING_SECONDS
            self.wait_for(
                lambda: losses.is_whole(15) or time.monotonic() > until, "rest"
            )
            yield losses

    def active_keepaliveds(self, node):
        """Not by radvd: amid many changes of role, stock's agent misses some."""
        found = []
        for each in self.processes(node, "keepalived"):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if (
                    _VIRTUAL_ADDRESS
                    in Path(f"/proc/{each.pid}/net/fib_trie").read_text()
                ):
                    found.append(each)
        return found

    def gather_roles(self, contender, active, standby):
        """Returns whether they are all there. Stock's health checks send some back."""
        if contender == "stock":
            terminate(self.active_keepaliveds(standby))
        standing_by = self.processes(standby, "keepalived")
        return len(self.active_keepaliveds(active)) == len(standing_by) == self.count

    def start(self, contender):
        self._start(self.first, contender)
        self.wait_for(
            lambda: len(self.active_keepaliveds(self.first)) == self.count,
            "the first to be active",
        )
        self._start(self.second, contender)

    def _start(self, node, contender):
        node.l3_agent.stop()
        # One that has failed to reach the last contender would miss the next change.
        terminate(self.processes(node, _MONITOR))
        self.wait_for(lambda: not self.processes(node, _MONITOR), "its monitors to end")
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
        terminate(running)
        return not running

    def wait_for_keepalived(self, node):
        self.wait_for(
            lambda: len(self.processes(node, "keepalived")) == self.count,
            f"keepalived on {node}",
        )

    def drain(self, contender):
        """Stock has no drain: its keepalived is stopped, at the pace of ours."""
        if contender == "ours":
            self.first.command("drain")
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

    def kill(self, contender):
        """Returns after how long the other agent, and the server, had the roles."""
        records = State(self.second.folder).records
        unlisted = [router.id for router, *_ in self.fleet.routers]
        query = (
            "select count(*) from ha_router_agent_port_bindings join agents "
            "on l3_agent_id = agents.id where state = 'active' and host = %s"
        )

        def is_listed():
            while unlisted and records.read(unlisted[-1])["role"] == "active":
                unlisted.pop()
            return not unlisted

        def is_reported():
            cursor.execute(query, [self.second.name])
            return cursor.fetchone() == (self.count,)

        waiting, found = {"the server": is_reported}, {"the server": None}
        if contender == "ours":
            waiting["`list`"], found["`list`"] = is_listed, None
        with database.cursor() as cursor:
            if is_reported():
                # It has yet to hear of the last event.
                del waiting["the server"]
            began = time.monotonic()
            # A real crash would have the other nodes' processors clear up after it.
            self.first.set_cable(up=False)
            self.first.set_management(up=False)
            while waiting and time.monotonic() - began < work.PATIENCE_SECONDS:
                for who in [who for who, has_them in waiting.items() if has_them()]:
                    found[who] = time.monotonic() - began
                    del waiting[who]
                time.sleep(0.1)
        return found

    def radvd_delay(self, since):
        """From that time of day until the second node's last radvd began, or None."""
        until = time.monotonic() + work.PATIENCE_SECONDS
        self.wait_for(
            lambda: self.has_radvd(self.second) or time.monotonic() > until, "radvd"
        )
        if not self.has_radvd(self.second):
            return None
        started = (each.create_time() for each in self.processes(self.second, "radvd"))
        # The kernel counts from its boot, of which psutil knows only the second.
        boot = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
        return max(started) - psutil.boot_time() + boot - since

    def has_radvd(self, node):
        return len(self.processes(node, "radvd")) == self.count


def timed(what, seconds):
    return f"{what}, ms", seconds and seconds * 1e3


def spread(what, lost):
    yield timed(f"Loss {what}, the worst router", max(lost))
    if len(lost) > 1:
        yield timed(f"Loss {what}, the median router", statistics.median(lost))


def losses_at(event, losses, began):
    """Yields rows and ms, for all that is lost until 30 s from now."""
    until = time.monotonic() + _AFTER_SECONDS
    time.sleep(_AFTER_SECONDS + 1)
    yield from spread(f"at {event}", losses.lost_seconds(began, until))
    yield timed(f"The sender's longest pause at {event}", losses.longest_pause())


def drain(bed, contender):
    with bed.at_rest(contender, bed.first, bed.second) as losses:
        yield from losses_at("no event", losses, time.monotonic())
        yield "Roles that moved with no event", len(losses.promoted)
        began = time.monotonic()
        bed.drain(contender)
        yield from losses_at("a drain", losses, began)
        yield from spread("within 2 s of its own move", losses.lost_at_promotions())
    bed.undrain(contender)


def cut_uplink(bed, contender):
    with bed.at_rest(contender, bed.second, bed.first) as losses:
        since = time.monotonic()
        # Stock's health checks may have moved some already.
        left = bed.count - len(bed.active_keepaliveds(bed.first))
        began = time.monotonic()
        bed.second.set_vlan(bed.public.vlan, up=False)
        # A role that is still there when the uplink returns would stay.
        bed.wait_for(
            lambda: sum(at > since for at in list(losses.promoted.values())) >= left,
            "every role to move",
        )
        yield from losses_at("a cut uplink", losses, began)
    bed.second.set_vlan(bed.public.vlan, up=True)


def death(bed, contender):
    with bed.at_rest(contender, bed.first, bed.second) as losses:
        began, time_of_day = time.monotonic(), time.time()
        for who, seconds in bed.kill(contender).items():
            yield timed(f"From a node's death until {who} has the roles", seconds)
        yield from losses_at("a node's death", losses, began)
        yield timed(
            "From a node's death until radvd runs", bed.radvd_delay(time_of_day)
        )


def events(bed, contender):
    """The role goes to the second node, back to the first, and to the second again."""
    bed.wait_for_server()
    with bed.server_last():
        for event in (drain, cut_uplink, death):
            yield from event(bed, contender)


def samples(count, runs):
    bed = Bed(count)
    for turn, contender in enumerate([*_CONTENDERS] * runs):
        if turn:
            bed.bring_back()
            bed.wait_for_server()
        bed.start(contender)
        for what, value in events(bed, contender):
            print(contender, what, value, file=sys.stderr, flush=True)
            yield f"Of {count}: {what}", contender, value


if __name__ == "__main__":
    work.publish(samples(*map(int, sys.argv[1:])))
