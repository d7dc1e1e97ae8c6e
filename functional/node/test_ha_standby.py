"""An HA router's standby, and its changes of role."""

from unittest import mock

import fixtures

from functional import convergence
from functional.node import base
from functional.node.base import FLOATING_IP, OUTSIDE
from functional.node.ha_base import (
    FAR,
    FAR_V6,
    HaNodeTest,
    daemons_of,
    stop_keepalived,
    wait_for_promotion,
)
from functional.sandbox import command, config, probes
from functional.sandbox.advertisements import (
    advertise_default_route,
)
from functional.sandbox.waiting import wait_until
from l3_route_agent.agent.locks import namespace_lock
from l3_route_agent.agent.neutron import rpc
from l3_route_agent.dataplane import client, entrypoints
from l3_route_agent.dataplane.programs import ProgramError
from l3_route_agent.model.kernel import Address
from l3_route_agent.model.peers import Tunnels
from tests import payloads


class StandbyTest(HaNodeTest):
    def test_its_hellos_tell_whether_it_has_asked_for_its_tunnels(self):
        ask = mock.Mock(side_effect=ConnectionError("no broker"))
        self.patch(rpc.Server, "refresh_tunnels", ask)
        self.restart()
        self.build(self.router)
        peering = self.agent.services.ha_rounds.members[self.router["id"]]._peering
        wait_until(lambda: peering.own.hello.tunnels == Tunnels.CANNOT_ASK, "a failure")
        ask.side_effect = None
        wait_until(lambda: peering.own.hello.tunnels == Tunnels.ASKED, "the requests")
        self.assertEqual(
            {each["id"] for each in self.router["_interfaces"]},
            {each.args[0] for each in ask.call_args_list},
        )

    def test_a_standby_is_silent_and_then_takes_over(self):
        mac = self.router["_interfaces"][0]["mac_address"]
        self.client.run("ip", "neigh", "add", "10.1.0.1", "lladdr", mac, "dev", "eth0")
        with self.assertSilent():
            self.build(self.router)
            convergence.assert_converged(self.router)
            # As if a switch had flooded a packet that was meant for the active node.
            self.assertIsNone(
                probes.source_seen(self.client, self.appliances[0], FAR, timeout=3)
            )
        self.assertEqual({}, self.server.statuses)
        self.assertEqual(
            ("ha", "standby"), (self.listed()["Kind"], self.listed()["Role"])
        )
        _, routes = command.table("routes", self.router["id"])
        self.assertEqual({"standby"}, {row["State"] for row in routes})
        status, steps = command.table("trace", self.router["id"], "10.1.0.10", FAR)
        self.assertEqual(1, status)
        self.assertIn("standby", steps[0]["Result"])

        self.activate()
        self.assertStatus(self.floating_ip, "ACTIVE")
        self.assertReaches(self.client, self.appliances[0], version=6)
        wait_until(lambda: self.listed()["Role"] == "active", "the role to be listed")
        self.assertEqual((0, []), command.table("check"))
        self.assertEqual([], self.log_lines("drift"))

    def test_it_becomes_active_again_once_its_ha_port_is_made_anew(self):
        self.activate()
        port = base.device_of(self.router["_ha_interface"], "ha-")
        self.namespace.run("ip", "link", "delete", port)
        wait_until(lambda: port in self.namespace.run("ip", "link"), "the new device")
        self.agent.wire(self.router)
        wait_until(lambda: self.log_lines("does not listen on"), "a restart")
        self.assertReaches(self.outside, self.client, at=FLOATING_IP)
        self.assertEqual(1, len(self.log_lines("does not listen on")))

    def test_a_standby_that_was_active_forwards_no_flooded_packet(self):
        appliance = self.appliances[0]
        appliance.add_address(FAR_V6, "lo")
        self.router["routes"] = [payloads.route(f"{FAR_V6}/128", appliance.address(6))]
        self.activate()
        self.assertReaches(self.client, appliance, at=FAR_V6)
        self.demote()
        self.assertForwardsNothing(appliance)

    def test_a_node_that_is_demoted_with_no_agent_forwards_nothing(self):
        appliance = self.appliances[0]
        appliance.add_address(FAR_V6, "lo")
        self.router["routes"] = [
            payloads.route(f"{FAR}/32", appliance.address()),
            payloads.route(f"{FAR_V6}/128", appliance.address(6)),
        ]
        self.activate()
        self.assertReaches(self.client, appliance, at=FAR_V6)
        self.agent.halt()
        self.addCleanup(self.restart)
        self.unconverged.add(self.router["id"])
        self.namespace.set_sysctls({"net/ipv4/conf/all/rp_filter": 0})
        port = base.device_of(self.router["_ha_interface"], "ha-")
        self.namespace.run("ip", "link", "set", port, "down")
        wait_until(
            lambda: "ipv4, ipv6" in self.namespace.run("nft", "list", "sets"),
            "keepalived to yield",
        )
        self.assertForwardsNothing(appliance)

        mac = self.router["_interfaces"][0]["mac_address"]
        self.client.run(*f"ip neigh replace 10.1.0.1 lladdr {mac} dev eth0".split())
        with self.assertSilent():
            for _ in range(2):
                self.assertIsNone(probes.source_seen(self.client, appliance, FAR))
                # Any ARP frame of a nexthop's would complete its entry.
                appliance.run("arping", "-U", "-c1", "-I", "eth0", appliance.address())

        self.namespace.run("ip", "link", "set", port, "up")
        for address in (FAR, FAR_V6):
            self.assertReaches(self.client, appliance, at=address)

    def test_a_keepalived_that_stops_silences_its_node_before_any_script(self):
        appliance = self.appliances[0]
        appliance.add_address(FAR_V6, "lo")
        self.router["routes"] = [payloads.route(f"{FAR_V6}/128", appliance.address(6))]
        self.addCleanup(self.restart)
        self.unconverged.add(self.router["id"])
        for authentication in ("PASS", "AH"):
            self.configure(ha_vrrp_auth_type=authentication, ha_vrrp_auth_password="pw")
            self.restart()
            self.activate()
            self.assertReaches(self.client, appliance, at=FAR_V6)
            self.agent.halt()
            folder = config.NEUTRON_STATE / "ha_confs" / self.router["id"]
            (folder / "notify.sh").write_text("")
            stop_keepalived(self.router)
            wait_until(
                lambda: "keepalived'" not in str(daemons_of(self.router)), "it to end"
            )
            self.assertForwardsNothing(appliance)
            self.client.run("ip", "route", "delete", FAR_V6)

    def test_the_agent_learns_each_role_though_the_monitor_is_dead(self):
        self.build(self.router)
        router = self.agent.router_info[self.router["id"]]
        wait_until(lambda: router.ha_state == "backup", "the monitor to start")
        router.destroy_state_change_monitor(router.process_monitor)
        self.activate()
        wait_until(lambda: router.ha_state == "primary", "the agent to be told")
        self.demote()
        wait_until(lambda: router.ha_state == "backup", "the agent to be told")

    def test_a_promotion_amid_a_standbys_pass_costs_no_address(self):
        self.activate()
        desired = self.agent.services.watcher.find(self.namespace.namespace).desired
        survey, readings = client.survey, []

        def first_from_before_the_promotion(*arguments):
            readings.append(found := survey(*arguments))
            if len(readings) > 1:
                return found
            before = dict.fromkeys(desired.addresses, True)
            return found._replace(addresses=before, rules_intact=False)

        with (
            namespace_lock(self.namespace.namespace),
            mock.patch.object(client, "survey", first_from_before_the_promotion),
            mock.patch.object(entrypoints, "change_addresses") as change_addresses,
        ):
            loop = self.agent.services.watcher.find(self.namespace.namespace)
            result, _ = loop.reconciler.reconcile(desired, confirmed=False)
            self.assertReaches(self.outside, self.client, at=FLOATING_IP, timeout=0)
        change_addresses.assert_not_called()
        self.assertFalse(result.standby)

    def test_an_address_is_not_put_back_after_a_demotion(self):
        self.build(self.router)
        loop = self.agent.services.watcher.find(self.namespace.namespace)
        desired = loop.desired
        port, number = desired.router.vrrp
        role = {Address(port.device, bytes([169, 254, 0, number]), 24): True}
        survey, readings = client.survey, []

        def first_from_before_the_demotion(*arguments):
            readings.append(found := survey(*arguments))
            if len(readings) > 1:
                return found
            return found._replace(
                addresses=found.addresses | role, elements=desired.elements
            )

        with (
            namespace_lock(self.namespace.namespace),
            mock.patch.object(client, "survey", first_from_before_the_demotion),
            mock.patch.object(entrypoints, "change_addresses") as change_addresses,
        ):
            lost = desired.virtual.addresses
            result, _ = loop.reconciler.reconcile(desired, False, overdue=lost)
        change_addresses.assert_not_called()
        self.assertEqual((2, True), (len(readings), result.standby))

    def test_a_learned_default_goes_with_the_role_and_is_asked_for_again(self):
        self.router["gw_port"] = payloads.port(OUTSIDE, f"{base.GATEWAY_IP}/24")
        gateway = base.device_of(self.router["gw_port"], "qg-")
        self.outside.add_address(FAR_V6, "lo")

        def has_learned():
            advertise_default_route(self.outside, network="2001:db8:100::")
            return self.namespace.ip("-6", "route", "show", "default")

        for _ in range(2):
            with self.assertSolicitsRouters():
                self.activate()
            wait_until(has_learned, "a default route")
            self.assertIn("2001:db8:100:", self.namespace.run("ip", "a", "s", gateway))
            self.demote()
            self.assertEqual([], has_learned())
            self.assertNotIn("inet6", self.namespace.run("ip", "a", "s", gateway))
            self.assertForwardsNothing(self.outside)

    def test_a_standby_whose_table_is_refused_is_silent(self):
        refusal = ProgramError("nft has failed")
        with (
            fixtures.MockPatchObject(entrypoints, "change_table", side_effect=refusal),
            self.assertSilent(),
        ):
            self.build(self.router)
            self.assertIsNone(
                probes.source_seen(
                    self.client, self.outside, "2001:db8:100::1", timeout=2
                )
            )

    def test_a_default_is_asked_for_after_a_failover_that_the_agent_missed(self):
        self.router["gw_port"] = payloads.port(OUTSIDE, f"{base.GATEWAY_IP}/24")
        self.activate_with_no_pass()
        with self.assertSolicitsRouters():
            self.restart()

    def test_a_paused_standby_takes_over_and_stays_paused(self):
        self.build(self.router)
        command.run("pause", self.router["id"])
        self.router["_ha_interface"]["status"] = "ACTIVE"
        self.build(self.router)
        self.assertReaches(self.outside, self.client, at=FLOATING_IP)
        self.agent.enqueue_state_change(self.router["id"], "primary")
        wait_until(
            lambda: "radvd" in {each.info["name"] for each in daemons_of(self.router)},
            "radvd",
        )
        self.assertReaches(self.client, self.appliances[0], version=6)
        wait_until(lambda: self.listed()["Role"] == "active", "the role to be listed")

        self.namespace.run("ip", "route", "delete", f"{FAR}/32")
        self.agent.router_info[self.router["id"]].enable_radvd()
        wait_until(self.visited, "a visit of the watcher")
        self.assertNotEqual([], convergence.differences(self.router))
        command.run("resume", self.router["id"])

    def test_a_failover_forced_while_paused_leaves_a_standby(self):
        self.activate()
        wait_until(lambda: self.listed()["Role"] == "active", "the role to be listed")
        wait_for_promotion(self.agent, self.router)
        # As after a restart, our listeners are newer than keepalived's.
        entrypoints.changed_namespaces([], [])
        entrypoints.changed_namespaces([self.namespace.namespace], [])
        command.run("pause", self.router["id"])
        wait_until(self.visited, "a visit of the watcher")
        loop = self.agent.services.watcher.find(self.namespace.namespace)
        port = base.device_of(self.router["_ha_interface"], "ha-")

        forget = entrypoints.forget_learned

        def fail_once(_namespace):
            self.patch(entrypoints, "forget_learned", forget)
            raise ProgramError("the first pass fails")

        self.patch(entrypoints, "forget_learned", fail_once)
        # The server's answer would bring the port up again.
        with mock.patch.object(loop, "refetch") as refetch:
            self.namespace.run("ip", "link", "set", port, "down")
            wait_until(
                lambda: "169.254.0.7/" not in self.namespace.run("ip", "a"),
                "keepalived to yield",
            )
            self.agent.enqueue_state_change(self.router["id"], "backup")
            wait_until(
                lambda: self.listed()["Role"] == "standby", "the role to be listed"
            )
            self.assertForwardsNothing(self.outside)
        self.assertNotEqual([], self.log_lines("a pass failed"))
        refetch.assert_not_called()
        self.assertNotIn("UP", self.namespace.ip("link", "show", port)[0]["flags"])

        command.run("resume", self.router["id"])
        self.assertReaches(self.outside, self.client, at=FLOATING_IP)
