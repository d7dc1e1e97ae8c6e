"""Changes to a prefix's nexthops move only the flows that they must."""

import threading

from functional.node import agent, appliances, base, kernel_state
from functional.node.commands_base import STATE
from functional.sandbox import command, machine
from functional.sandbox.crashes import kill, revive
from functional.sandbox.processes import run
from functional.sandbox.stream import Stream
from functional.sandbox.waiting import wait_until
from tests import payloads

IDLE_SECONDS = 4


class ChangesTest(appliances.AppliancesTest):
    options = (("ecmp_idle_timer", IDLE_SECONDS),)

    def keep_until(self, flows, owners, predicate):
        """Keeps the flows busy, and none may move, until the predicate holds."""

        def holds():
            self.assertStay(owners, flows.survey())
            return predicate()

        wait_until(holds, lambda: f"the change to complete: {self.rows()}")

    def share(self, host, prefix=None):
        """From the record: a command may take so long to start that flows go idle."""
        if not STATE.records.stamp(self.router["id"]):
            return 0
        wanted = prefix or self.prefix, self.address_of(host)
        return sum(
            route["share"]
            for route in STATE.records.read(self.router["id"])["routes"]
            if (route["destination"], route["nexthop"]) == wanted
        )

    def test_legs_are_added_and_removed_under_traffic(self):
        first, second, third = self.appliances
        self.set_routes(self.via(first))
        flows = self.flows()
        owners = self.spread_over(flows, first)
        self.set_routes(self.via(first, second))
        self.keep_until(flows, owners, lambda: self.share(second) > 0.3)

        flows = self.flows()
        owners = self.spread_over(flows, first, second)
        self.set_routes(self.via(first, second, third))
        self.keep_until(flows, owners, lambda: self.share(third) > 0.2)

        flows = self.flows()
        owners = self.spread_over(flows, first, second, third)
        self.set_routes(self.via(second, third))
        self.assertStay(owners, self.spread_over(flows, second, third), but_for=first)
        self.assertEqual(0, self.agent.services.repairs)

    def test_a_leg_that_rejoins_a_lone_survivor_takes_no_live_flow(self):
        first, second, _ = self.appliances
        self.set_routes(self.via(first, second))
        flows = self.flows()
        self.assertState(second, "active", "the nexthop answers")
        kill(second)
        owners = self.spread_over(flows, first)
        self.keep_until(flows, owners, lambda: self.share(first) == 1)
        revive(second)
        self.keep_until(flows, owners, lambda: self.share(second) > 0.3)

    def test_one_of_two_prefixes_that_share_a_scrambled_group_changes(self):
        first, second, third = self.appliances
        shared = self.via(*self.appliances, prefix=self.other_prefix)
        self.set_routes(self.via(*self.appliances) + shared)
        flows, others = self.flows(), self.flows(service=self.other_service)
        self.assertState(first, "active", "the nexthop answers")
        # A leg that leaves and returns under traffic leaves the buckets out of order.
        kill(first)
        owners = self.spread_over(flows, second, third)
        # The record lags the kernel, and its old share must not pass for the new one.
        self.keep_until(flows, owners, lambda: self.share(first) == 0)
        revive(first)
        self.keep_until(flows, owners, lambda: self.share(first) > 0.15)

        flows = self.flows()
        owners, other_owners = (
            self.spread_over(f, *self.appliances) for f in (flows, others)
        )
        self.set_routes(self.via(first, third) + shared)
        after = self.spread_over(flows, first, third)
        self.assertStay(owners, after, but_for=second)
        self.assertEqual(other_owners, others.survey())

    def test_every_state_has_its_reason_and_order_does_not_matter(self):
        # A joining leg is on standby only for this long.
        self.configure("l3_route_agent", ecmp_idle_timer=300)
        self.restart()
        first = self.appliances[0]
        connected, late, absent, refused = {
            4: ("10.1.0.0/24", "10.3.0.11", "10.2.0.14", "10.2.0.255"),
            6: ("2001:db8:1::/64", "2001:db8:3::11", "2001:db8:2::14", "2001:db8:2::1"),
        }[self.version]
        self.unconverged.add(self.router["id"])
        routes = self.via(first, prefix=connected) + self.via(late, refused)
        self.set_routes(
            [*routes, *self.via(absent, prefix=self.other_prefix), {"x": "\x1b[2J"}]
        )
        self.assertState(first, "shadowed", "the prefix is on qr-", connected)
        self.assertState(late, "pending", "no port of the router")
        self.assertState(
            refused, "refused", {4: "invalid gateway", 6: "own"}[self.version]
        )
        self.assertState(absent, "nexthop down", "kept", self.other_prefix)
        self.assertIn("{'x': '\\x1b[2J'}", command.run("routes", self.router["id"]))

        appeared = self.appliance(14)
        row = self.assertState(appeared, "active", "answers", self.other_prefix)
        self.assertEqual(self.router["_interfaces"][1]["id"], row["Router Port"])
        self.assertReaches(self.client, appeared, at=self.other_service)

        self.router["_interfaces"].append(
            payloads.port(3, "10.3.0.1/24", "2001:db8:3::1/64")
        )
        behind = self.vm(3, 11)
        behind.add_address(self.service, "lo")
        self.agent.update(self.router)
        self.assertReaches(self.client, behind, at=self.service)
        self.set_routes(self.via(late, first))
        self.assertState(first, "standby", "idle timer")

    def test_a_look_up_that_hangs_delays_no_route(self):
        self.agent.halt()
        answered = threading.Event()
        self.addCleanup(answered.set)
        asked = []
        self.server.get_ports = lambda filters: (
            asked.append(filters) or (answered.wait(60) and [])
        )
        self.restart()
        for host in self.appliances:
            self.set_routes(self.via(host))
            wait_until(lambda: asked, "a look-up")
            self.assertReaches(self.client, host, at=self.service)
        self.assertEqual(
            "not looked up yet", self.assertState(host, "active")["Behind"]
        )
        answered.set()
        wait_until(
            lambda: self.rows()[0]["Behind"] == "unknown to Neutron", "the answer"
        )


class ChangesV6Test(ChangesTest):
    version = 6


class TakenOverTest(appliances.AppliancesTest):
    extensions = agent.STOCK

    def test_a_multipath_route_keeps_its_form_until_it_is_converted(self):
        first, second, _ = self.appliances
        self.set_routes(self.via(second, first))
        live = kernel_state.routes(self.namespace)
        self.restart(agent.OURS)
        self.assertState(first, "active", "the nexthop answers; plain multipath")
        self.assertEqual(live, kernel_state.routes(self.namespace))

        flows = self.flows()
        for dead, alive in ((first, second), (second, first)):
            kill(dead)
            self.spread_over(flows, alive)
            revive(dead)
            self.assertState(dead, "active", "plain multipath")
        self.assertNotIn("group", "".join(kernel_state.routes(self.namespace)))

        command.run("convert", self.router["id"])
        self.spread_over(self.flows(), first, second)
        self.assertIn("group", "".join(kernel_state.routes(self.namespace)))

    def test_handing_back_loses_nothing_and_leaves_nothing(self):
        self.restart(agent.OURS)
        self.set_routes(self.via(*self.appliances))
        self.assertNotEqual([], self.namespace.ip("nexthop"))
        for host in self.appliances:
            self.assertReaches(self.client, host, version=self.version)
        first, *others = self.appliances
        with Stream(self.client, first, self.service, also=others) as stream:
            stream.wait_for_echoes()
            self.restart(agent.STOCK)
            command.run("release")
            stream.wait_for_echoes()
        self.assertEqual([], stream.lost)
        self.assertEqual([], self.namespace.ip("nexthop"))
        self.assertNotIn("unreachable", "".join(kernel_state.routes(self.namespace)))
        self.assertEqual("1", self.namespace.sysctl("net/ipv4/nexthop_compat_mode"))


class TakenOverV6Test(TakenOverTest):
    version = 6


class CarrierTest(appliances.AppliancesTest):
    # The kernel datapath's internal ports cannot lose their carrier.
    use_veth = machine.IS_GUEST

    def build(self, payload):
        self.configure(ovs_use_veth=self.use_veth)
        return super().build(payload)

    def set_carrier(self, on):
        port = self.router["_interfaces"][1]
        if self.use_veth:
            # With the server's word, the agent would set the other end up again.
            self.server.failure = None if on else TimeoutError("the server is away")
            run(
                "ip", "link", "set", base.device_of(port, "tap"), "up" if on else "down"
            )
        else:
            change = base.device_of(port), "carrier", "on" if on else "off"
            self.namespace.run("ip", "link", "set", *change)

    def test_loss_of_carrier_closes_the_prefix_until_it_is_back(self):
        self.set_routes(self.via(*self.appliances))
        self.set_carrier(on=False)
        self.assertState(
            self.appliances[0], "pending", "is down" if self.use_veth else "no carrier"
        )
        self.assertIn(
            f"unreachable {self.prefix}", "".join(kernel_state.routes(self.namespace))
        )
        self.set_carrier(on=True)
        self.spread_over(self.flows(), *self.appliances)


class CarrierV6Test(CarrierTest):
    version = 6
