"""Random routers, built by stock and by us: who reaches whom, and as whom.

The same packets are the measure of the trace command.
"""

import collections
import concurrent.futures
import ipaddress
import itertools
import os

from functional.node import agent, base
from functional.sandbox import config, probes
from functional.sandbox.waiting import wait_until
from l3_route_agent.cli.directory import Directory
from l3_route_agent.cli.records import parts_of
from l3_route_agent.cli.trace import tracer_for
from l3_route_agent.model import ip
from l3_route_agent.model.kernel import Packet
from l3_route_agent.state import State
from tests import payloads, random_routers

SEEDS = range(int(os.environ.get("DIFFERENTIAL_SEEDS", "4")))
FAR = {4: "172.16.1.9", 6: "2001:db8:f::9"}


def comparable_router(seed):
    """A router that the API allows, without the routes that we treat differently."""
    history = random_routers.History(seed)
    router = history.step()
    # Floating IPs need an IPv4 gateway; without one, stock translates east-west flows.
    while not (
        router["_floatingips"] and "198.18." in str(router["gw_port"]["fixed_ips"])
    ):
        router = history.step()
    for port in [*router["_interfaces"], router["gw_port"]]:
        port["admin_state_up"] = True
    for subnet in router["gw_port"]["subnets"]:
        # Stock fails on a gateway outside its subnet.
        if subnet["gateway_ip"]:
            subnet["gateway_ip"] = str(ipaddress.ip_network(subnet["cidr"])[1])
    choice = history.random.choice
    network = choice(random_routers.INSIDE)
    router["routes"] = [
        payloads.route(choice(["172.16.0.0/16", "0.0.0.0/0"]), f"10.{network}.0.11"),
        payloads.route("2001:db8:f::/48", f"2001:db8:{network}::11"),
    ]
    return router, network


class DifferentialTest(base.NodeTest):
    def setUp(self):
        super().setUp()
        self.hosts = {
            (network, number): self.vm(network, number)
            for network in random_routers.INSIDE
            for number in (10, 11)
        }
        self.hosts[base.OUTSIDE, 1] = self.upstream()

    def point_hosts_at(self, router):
        ports = {
            p["network_id"]: p for p in [*router["_interfaces"], router["gw_port"]]
        }
        for (network, _), host in self.hosts.items():
            port = ports.get(payloads.network_id(network), {"fixed_ips": []})
            commands = [
                f"route replace default via {f['ip_address']}"
                for f in port["fixed_ips"]
            ]
            host.run(
                "ip", "-batch", "-", stdin="\n".join(["neigh flush all", *commands, ""])
            )

    def survey(self, router, appliance):
        """For each path: the source that the server saw, and whether it was heard."""
        by_address = {host.address(): host for host in self.hosts.values()}
        targets = [(h, h.address(v)) for h in self.hosts.values() for v in (4, 6)]
        targets += [(appliance, address) for address in FAR.values()]
        targets += [
            (by_address[each["fixed_ip_address"]], each["floating_ip_address"])
            for each in router["_floatingips"]
        ]
        paths = [
            (client, server, address)
            for client, (server, address) in itertools.product(
                self.hosts.values(), targets
            )
            if client is not server or address.startswith("198.")
        ]

        def probe(path):
            peer, answered = probes.udp_exchange(*path, timeout=2)
            return peer and peer[0], answered

        with concurrent.futures.ThreadPoolExecutor(len(paths)) as pool:
            results = pool.map(probe, paths)
        return {
            (c.address(), at): r for (c, _, at), r in zip(paths, results, strict=True)
        }

    def assertTraceAgrees(self, router, surveyed):
        state = State(config.NEUTRON_STATE)
        wait_until(lambda: state.records.stamp(router["id"]), "the router's record")
        record = state.records.read(router["id"])
        (desired,) = parts_of(record).namespaces
        tracer = tracer_for(
            desired, self.agent.services.bridge.rows(), Directory(state, self.fail)
        )
        hosts = {host.address(): host for host in self.hosts.values()}
        routed = {
            ipaddress.ip_network(subnet["cidr"])
            for port in [*router["_interfaces"], router["gw_port"]]
            for subnet in port["subnets"]
        }
        compared = 0
        for (client, at), (seen, _) in surveyed.items():
            target = ipaddress.ip_address(at)
            source = ipaddress.ip_address(hosts[client].address(target.version))
            home = next((network for network in routed if source in network), None)
            if home is None or (
                target in home
                and at in (*hosts, *(h.address(6) for h in hosts.values()))
            ):
                # The packet never comes to the router.
                continue
            trace = tracer.trace(Packet(source.packed, target.packed, 17, 4000, 53))
            predicted = (
                trace.packet and self.delivers(trace) and ip.show(trace.packet.source)
            )
            self.assertEqual(seen, predicted or None, (source, at, trace.steps))
            compared += 1
        self.assertGreater(compared, 20)

    def delivers(self, trace):
        """Whether the host that the packet is handed to has its destination."""
        destination = ip.show(trace.packet.destination)
        handed_to = ip.show(trace.leg.nexthop or trace.packet.destination)
        return any(
            {destination, handed_to} <= set(h.addresses) for h in self.hosts.values()
        )

    def build_with(self, extensions, router):
        self.restart(extensions)
        self.agent.update(router)
        namespace = base.namespace_of(router)
        wait_until(
            lambda: not namespace.run("ip", "address", "show", "tentative"),
            "IPv6 addresses",
        )
        self.point_hosts_at(router)

    def test_the_same_hosts_reach_each_other_from_the_same_addresses(self):
        kinds = collections.Counter()
        for seed in SEEDS:
            router, network = comparable_router(seed)
            appliance = self.hosts[network, 11]
            for address in FAR.values():
                appliance.add_address(address, "lo")

            self.build_with(agent.STOCK, router)
            expected = self.survey(router, appliance)
            self.agent.remove(router["id"])
            self.build_with(agent.OURS, router)
            found = self.survey(router, appliance)
            differences = {
                path: {"stock": result, "ours": found[path]}
                for path, result in expected.items()
                if found[path] != result
            }
            self.assertEqual({}, differences, f"seed {seed}: {router}")
            self.assertTraceAgrees(router, found)
            self.agent.remove(router["id"])

            for address in FAR.values():
                appliance.remove_address(address, "lo")
            kinds.update(
                "cut off" if not seen else "routed" if seen == client else "translated"
                for (client, _), (seen, _) in expected.items()
            )
        self.assertEqual({"cut off", "routed", "translated"}, set(kinds))
