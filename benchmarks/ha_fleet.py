"""Many HA routers on two nodes, each with a flow from a VM to the outside."""

import bisect
import contextlib
import itertools
import os
import select
import socket
import threading
import time
from pathlib import Path

from pyroute2.netlink import rtnl

from functional.sandbox import probes
from functional.sandbox.cloud import PROJECT
from functional.sandbox.waiting import side_by_side

# A project's routers share an HA network, and here an inner network and a VM too.
_PER_PROJECT = 10
# An echo that takes longer counts as lost.
_PATIENCE_SECONDS = 0.5
_AROUND_SECONDS = 2
_FIRST_ROUTER, _FIRST_SOURCE = 220, 200


def run_first(thread_id):
    """That thread alone runs before all ordinary ones."""
    policy = os.SCHED_RR | os.SCHED_RESET_ON_FORK
    os.sched_setscheduler(thread_id, policy, os.sched_param(1))


def set_group_nice(pid, value):
    """The kernel shares the processors between sessions first, and a daemon has one."""
    Path(f"/proc/{pid}/autogroup").write_text(str(value))


class Fleet:
    def __init__(self, cloud, public, compute, count):
        self._cloud, self._public, self._compute = cloud, public, compute
        # Each router, with its VM and the address of that which it serves.
        self.routers = []
        for first in range(0, count, _PER_PROJECT):
            self._build(first // _PER_PROJECT, min(_PER_PROJECT, count - first))

    def add_floating_ips(self, count):
        """To the only router. keepalived announces them all at a failover."""
        cloud, ((_, vm, _),) = self._cloud, self.routers
        for start in range(5):
            port = cloud.api.create_port(
                network_id=vm.port.network_id,
                project_id=PROJECT,
                fixed_ips=[
                    {"ip_address": f"10.0.1.{n + 1}"} for n in range(start, count, 5)
                ],
            )
            for each in port.fixed_ips:
                cloud.floating_ip(
                    self._public, port_id=port.id, fixed_ip_address=each["ip_address"]
                )

    def _build(self, project, count):
        cloud, subnet = self._cloud, f"10.{project}.0"
        modes = dict.fromkeys(("ipv6_ra_mode", "ipv6_address_mode"), "dhcpv6-stateful")
        network = cloud.network(f"n{project}", f"{subnet}.0/16")
        v6 = f"2001:db8:a:{project}::"
        cloud.subnet(network, f"{v6}/64", is_dhcp_enabled=True, **modes)
        vm = cloud.vm("vm", network, node=self._compute)

        def build(numbers):
            for number in numbers:
                kind = {"is_ha": True, "project_id": f"project{project}"}
                router = cloud.router("ha", gateway=self._public, kind=kind)
                last = _FIRST_ROUTER + number
                own, source = f"{subnet}.{last}", f"{subnet}.{_FIRST_SOURCE + number}"
                fixed_ips = [{"ip_address": each} for each in (own, f"{v6}{last:x}")]
                port = cloud.api.create_port(
                    network_id=network.id,
                    project_id=router.project_id,
                    fixed_ips=fixed_ips,
                )
                cloud.api.add_interface_to_router(router, None, port.id)
                vm.run("ip", "address", "add", f"{source}/16", "dev", "eth0")
                vm.run("ip", "rule", "add", "from", source, "table", last)
                vm.run("ip", "route", "add", "default", "via", own, "table", last)
                self.routers.append((router, vm, source))

        # The first makes the project's HA network.
        build(range(1))
        side_by_side(
            lambda: build(range(1, count, 2)), lambda: build(range(2, count, 2))
        )


class Losses:
    """A context. It sends a numbered datagram through each router in every interval.

    `promoted` has when each router, by its position, became active on the `standby`.
    """

    def __init__(self, fleet, outside, standby, interval, limit=3600):
        self._interval, self._limit = interval, limit
        self._resources = contextlib.ExitStack()
        keep = self._resources.enter_context
        self._server = keep(probes.udp_server(outside, socket.AF_INET))
        self._target = outside.address(), self._server.getsockname()[1]
        self._callers, self._addresses, self.promoted = {}, {}, {}
        for position, (router, vm, source) in enumerate(fleet.routers):
            namespace = standby.namespace(f"qrouter-{router.id}")
            events = keep(namespace.socket(socket.AF_NETLINK, socket.SOCK_RAW))
            events.bind((0, rtnl.RTMGRP_IPV4_IFADDR))
            self._addresses[events.fileno()] = position
            caller = keep(vm.socket(socket.AF_INET, socket.SOCK_DGRAM))
            caller.bind((source, 0))
            self._callers[caller.fileno()] = caller
        # For each router: when each datagram was sent, and which came back.
        self._sent = {each: [] for each in self._callers}
        self._echoed = {each: set() for each in self._callers}
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_exception):
        self._stopping.set()
        self._thread.join()
        self._resources.close()

    def lost_seconds(self, since, until):
        """For each router. A lost datagram stands for the time until the next."""
        return [self._lost(each, since, until) for each in self._sent]

    def lost_at_promotions(self):
        """For each router that has moved."""
        callers = list(self._sent)
        return [
            self._lost(callers[position], at - _AROUND_SECONDS, at + _AROUND_SECONDS)
            for position, at in self.promoted.items()
        ]

    def _lost(self, caller, since, until):
        # A walk of the whole run would hold up the sender, and make echoes late.
        sent, echoed = self._sent[caller], self._echoed[caller]
        first, end = (bisect.bisect_left(sent, at) for at in (since, until))
        numbers = range(first, min(end, len(sent) - 1))
        return sum(sent[n + 1] - sent[n] for n in numbers if n not in echoed)

    def longest_pause(self):
        """An outage within one would go unseen."""
        sent = next(iter(self._sent.values()))
        return max(b - a for a, b in itertools.pairwise(sent))

    def is_whole(self, seconds):
        """Whether nothing was lost in so many seconds, just past."""
        until = time.monotonic() - _PATIENCE_SECONDS
        has_begun = all(
            sent and sent[0] < until - seconds for sent in self._sent.values()
        )
        return has_begun and not any(self.lost_seconds(until - seconds, until))

    def _run(self):
        run_first(threading.get_native_id())
        with select.epoll() as poller:
            for each in (self._server, *self._callers):
                poller.register(each, select.EPOLLIN)
            for each in self._addresses:
                poller.register(each, select.EPOLLIN | select.EPOLLONESHOT)
            due = time.monotonic()
            deadline = due + self._limit
            while not self._stopping.is_set() and due < deadline:
                # Together: a userspace switch reads all its ports each time it wakes.
                for number, caller in self._callers.items():
                    sent = self._sent[number]
                    sent.append(time.monotonic())
                    with probes.unless_unreachable():
                        caller.sendto((len(sent) - 1).to_bytes(4), self._target)
                due = max(due + self._interval, time.monotonic() + self._interval / 2)
                while (left := due - time.monotonic()) > 0:
                    self._serve(poller, left)

    def _serve(self, poller, timeout):
        for number, _ in poller.poll(timeout):
            if number in self._addresses:
                self.promoted[self._addresses[number]] = time.monotonic()
                continue
            with probes.unless_unreachable():
                if number not in self._callers:
                    self._server.sendto(*self._server.recvfrom(4))
                    continue
                echo = int.from_bytes(self._callers[number].recv(4))
                if time.monotonic() - self._sent[number][echo] < _PATIENCE_SECONDS:
                    self._echoed[number].add(echo)
