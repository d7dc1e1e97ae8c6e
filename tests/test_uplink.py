import random

import testtools

from l3_route_agent.model.uplink import (
    Device,
    GatewayError,
    Pair,
    Switch,
    SwitchBridge,
    SwitchPort,
    is_device_name,
    parse_pairs,
)
from l3_route_agent.plan import uplink

PAIR = Pair("br-ex", "eth1")
MAC = "02:00:00:00:00:01"
IN_USE = Device(MAC, addresses=("192.0.2.5/24",))


class OptionTest(testtools.TestCase):
    def test_it_is_read_as_people_type_it(self):
        self.assertEqual(
            [PAIR, Pair("br-2", "bond0.7")],
            parse_pairs(['"br-ex : eth1', 'br-2:bond0.7"', ""]),
        )

    def test_mistakes_are_named(self):
        for items, words in (
            (["br-ex"], "such as br-ex:eth1"),
            (["br-ex:eth1 br-2:eth2"], "with commas"),
            (["br-ex:--help"], "such as"),
            (["br-ex:eth1", "br-ex:eth2"], "br-ex twice"),
            (["br-ex:eth1", "br-2:eth1"], "eth1 twice"),
            (["a:eth1", "gw-a:eth2"], "gw-a twice"),
        ):
            self.assertRaisesRegex(GatewayError, words, parse_pairs, items)

    def test_long_names_give_distinct_bridges_that_the_kernel_takes(self):
        generator = random.Random(6)
        physical = {f"br-provider{generator.randrange(10**4)}" for _ in range(200)}
        bridges = {Pair(name, "eth1").bridge for name in physical}
        self.assertEqual(len(physical), len(bridges))
        self.assertTrue(all(map(is_device_name, bridges)))


class PlanTest(testtools.TestCase):
    def test_refusals_name_their_cause(self):
        free = {"eth1": Device(MAC)}
        physical = {"br-ex": SwitchBridge("system")}
        other = {"gw-br-ex": SwitchBridge("system", pair=Pair("br-ex", "eth2"))}
        for bridges, ports, devices, words in (
            ({}, {}, {"eth1": Device(MAC, is_ethernet=False)}, "not an Ethernet"),
            ({}, {"eth1": SwitchPort("br-x")}, free, "in the bridge br-x"),
            (physical, {"eth1": SwitchPort("br-ex", bond="b0")}, free, "the bond b0"),
            ({}, {}, free | {"br-ex": Device(MAC)}, "br-ex is taken"),
            ({}, {"gw-br-ex-up": SwitchPort("br-x")}, free, "gw-br-ex-up is taken"),
            (
                physical,
                {"eth2": SwitchPort("br-ex")},
                free | {"eth2": Device(MAC, is_nic=True)},
                "has the uplink eth2",
            ),
            (physical, {"eth2": SwitchPort("br-ex", bond="b0")}, free, "the uplink b0"),
            (other, {}, free, "built for br-ex:eth2"),
            (
                physical,
                {"eth1": SwitchPort("br-ex")},
                {"eth1": IN_USE, "br-ex": IN_USE},
                "both eth1 and br-ex",
            ),
        ):
            arguments = PAIR, Switch(bridges, ports), devices, "system"
            self.assertRaisesRegex(GatewayError, words, uplink.plan_setup, *arguments)

    def test_our_bridge_takes_the_datapath_of_the_physical_one(self):
        switch = Switch({"br-ex": SwitchBridge("netdev")}, {})
        devices = {"eth1": Device(MAC), "br-ex": IN_USE}
        move = uplink.plan_repair(PAIR, switch, devices, "system")
        self.assertEqual("netdev", move.after.wiring.datapath_type)
        self.assertFalse(move.moves_host)

    def test_teardown_deletes_no_port_of_the_operators(self):
        switch = Switch(
            {"gw-br-ex": SwitchBridge("system", pair=PAIR)},
            {"eth1": SwitchPort("gw-br-ex"), "vlan7": SwitchPort("gw-br-ex")},
        )
        self.assertRaisesRegex(
            GatewayError, "vlan7", uplink.plan_teardown, PAIR, switch, {}
        )
