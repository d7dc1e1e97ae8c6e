"""A router changes its kind while the agent is stopped."""

import collections
import itertools
import json
import re

from functional import convergence
from functional.node import agent, base, kernel_state
from functional.node.ha_base import daemons_of
from functional.sandbox import hosts, seal
from tests import payloads

DAEMONS = {"radvd", "keepalived"}
# A veth pair's addresses are chosen at random.
ARBITRARY = re.compile(r"(\w\w:){5}\w\w|(?<=fe80::)[\w:]+|(?<=169\.254\.)[\d.]+")


def kinds_of(legacy):
    """An HA router stays a standby, which has the most to lose."""
    distributed = payloads.distributed(legacy, seal.HOSTNAME)
    if not legacy["gw_port"]:
        distributed["_snat_router_interfaces"] = []
    return {
        "legacy": legacy,
        "ha": payloads.with_vrrp(legacy, "DOWN"),
        "dvr": distributed,
        "dvr_ha": payloads.with_vrrp(distributed, "DOWN"),
    }


class ConversionTest(base.NodeTest):
    def setUp(self):
        agent.open_vswitch()
        self.configure(agent_mode="dvr_snat")
        super().setUp()
        self.router = base.usual_router(floating_ips=[])
        subnets = self.router["_interfaces"][0]["subnets"]
        addresses = zip(subnets, ("10.1.0.10", "2001:db8:1::10"), strict=True)
        self.server.ports = [
            {
                "device_owner": "compute:nova",
                "mac_address": "fa:16:3e:00:00:10",
                "fixed_ips": [
                    {"subnet_id": s["id"], "ip_address": a} for s, a in addresses
                ],
            }
        ]

    def state(self, payload):
        self.agent.wire(payload)
        convergence.assert_converged(payload)
        found = collections.Counter(
            {d.info["name"] for d in daemons_of(payload)} & DAEMONS
        )
        for prefix in ("qrouter-", "snat-"):
            if (namespace := hosts.Namespace(prefix + payload["id"])).exists():
                text = json.dumps(kernel_state.snapshot(namespace, self.ovs), indent=0)
                found.update(prefix + n for n in ARBITRARY.sub("", text).splitlines())
        return found

    def assertConversionsLeaveNothing(self, kinds):
        fresh = {}
        for name, payload in kinds.items():
            fresh[name] = self.state(self.build(payload))
            self.agent.remove(payload["id"])
        for before, after in itertools.permutations(kinds, 2):
            self.build(kinds[before])
            self.server.routers[self.router["id"]] = kinds[after]
            self.restart()
            found = self.state(kinds[after])
            extra, missing = found - fresh[after], fresh[after] - found
            self.assertEqual(({}, {}), (extra, missing), f"from {before} to {after}")
            self.agent.remove(self.router["id"])

    def test_with_a_gateway(self):
        self.assertConversionsLeaveNothing(kinds_of(self.router))

    def test_without_a_gateway(self):
        self.assertConversionsLeaveNothing(kinds_of(self.router | {"gw_port": None}))

    def test_one_that_is_centralised_as_we_take_it_over_forgets_its_neighbours(self):
        self.assertTakeoverForgetsNeighbours("legacy")

    def test_so_does_one_that_is_made_ha_too(self):
        self.assertTakeoverForgetsNeighbours("ha")

    def test_a_pause_outlasts_a_change_of_kind(self):
        kinds, paused = kinds_of(self.router), self.agent.services.state.paused
        self.build(kinds["legacy"])
        paused.add(self.router["id"])
        self.build(kinds["ha"])
        self.assertIn("ha-", base.namespace_of(self.router).run("ip", "link"))
        self.assertIn(self.router["id"], paused)
        paused.discard(self.router["id"])

    def assertTakeoverForgetsNeighbours(self, kind):
        kinds = kinds_of(self.router | {"gw_port": None})
        namespace = base.namespace_of(self.build(kinds["dvr"]))
        device = base.device_of(self.router["_interfaces"][0])
        by_hand = "2001:db8:1::99", "lladdr", "02:00:00:00:00:01", "dev", device
        self.agent.halt()
        namespace.run("ip", "neigh", "add", *by_hand)
        # Neither stock nor an older release has left a table that tells its kind.
        namespace.run("nft", "delete", "table", "inet", *agent.OURS)
        self.server.routers[self.router["id"]] = kinds[kind]
        self.restart()
        left = namespace.ip("neigh", "show", "nud", "permanent")
        self.assertEqual(["2001:db8:1::99"], [each["dst"] for each in left])
