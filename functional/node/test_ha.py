"""One node of an HA router. functional/cluster has those that need two."""

import collections
import contextlib
from unittest import mock

import fixtures
import psutil

from functional import convergence
from functional.node import agent, base, kernel_state
from functional.node.base import FLOATING_IP, OUTSIDE, A, B
from functional.node.route_plugin import RoutePlugin
from functional.sandbox import command, config, crashes, hosts, probes
from functional.sandbox.advertisements import (
    ROUTER_SOLICITATION,
    advertise_default_route,
)
from functional.sandbox.capture import Capture
from functional.sandbox.flows import Flows
from functional.sandbox.processes import run
from functional.sandbox.waiting import wait_until
from l3_route_agent.agent.locks import Busy, namespace_lock
from l3_route_agent.agent.neutron.routers import ha
from l3_route_agent.agent.reconcile import drift, plugging
from l3_route_agent.dataplane import client, entrypoints
from l3_route_agent.dataplane.programs import ProgramError
from l3_route_agent.model.kernel import Address
from l3_route_agent.ovs.database import BridgeError
from tests import payloads

FAR, FAR_V6 = "172.16.0.1", "2001:db8:f::1"


def daemons_of(router):
    return [
        process
        for process in psutil.process_iter(["name", "cmdline", "status"])
        if router["id"] in " ".join(process.info["cmdline"] or ())
        and process.info["status"] != psutil.STATUS_ZOMBIE
    ]


def stop_keepalived(router):
    for each in daemons_of(router):
        if each.info["name"] == "keepalived":
            # Its child may have ended with it.
            with contextlib.suppress(psutil.NoSuchProcess):
                each.terminate()


class HaTest(base.NodeTest):
    def setUp(self):
        super().setUp()
        self.client, self.outside = self.vm(A), self.upstream()
        self.appliances = [self.vm(B, 11), self.vm(B, 12)]
        for each in self.appliances:
            each.add_address(FAR, "lo")
        routes = [payloads.route(f"{FAR}/32", a.address()) for a in self.appliances]
        self.router = payloads.with_vrrp(base.usual_router(routes=routes), "DOWN")
        self.namespace = base.namespace_of(self.router)
        (self.floating_ip,) = self.router["_floatingips"]

    def activate(self):
        self.router["_ha_interface"]["status"] = "ACTIVE"
        self.build(self.router)
        self.assertReaches(self.outside, self.client, at=FLOATING_IP)
        convergence.assert_converged(self.router)

    def activate_with_no_pass(self):
        self.router["_ha_interface"]["status"] = "ACTIVE"
        self.patch(drift, "_POLL_SECONDS", 3600)
        self.restart()
        self.patch(self.agent, "_enqueue_state_change", lambda *_: None)
        self.build(self.router)
        self.assertReaches(self.outside, self.client, at=FLOATING_IP)

    def demote(self):
        wait_until(lambda: self.listed()["Role"] == "active", "the role to be listed")
        stop_keepalived(self.router)
        wait_until(lambda: self.listed()["Role"] == "standby", "the role to be listed")

    def listed(self):
        return command.table("list")[1][0]

    def visited(self):
        with contextlib.suppress(Busy):
            self.agent.services.watcher.find(self.namespace.namespace).maintain(
                urgent=True
            )
            return True

    @contextlib.contextmanager
    def assertSilent(self):
        ports = (*self.router["_interfaces"], self.router["gw_port"])
        macs = {each["mac_address"] for each in ports}
        with contextlib.ExitStack() as stack:
            captures = [
                stack.enter_context(Capture(host))
                for host in (self.client, self.outside, *self.appliances)
            ]
            yield
            heard = [packet for each in captures for packet in each.packets()]
        self.assertEqual([], [each for each in heard if each.source_mac in macs])

    @contextlib.contextmanager
    def assertSolicitsRouters(self):
        mac = self.router["gw_port"]["mac_address"]
        with Capture(self.outside) as capture:
            yield
            wait_until(
                lambda: any(
                    each.payload[0] == ROUTER_SOLICITATION
                    for each in capture.packets(protocol="icmpv6", source_mac=mac)
                ),
                "a router solicitation",
            )

    def assertForwardsNothing(self, holder):
        """As if a switch had flooded a packet that was meant for the active node."""
        mac = self.router["_interfaces"][0]["mac_address"]
        self.client.run(*f"ip neigh replace fe80::1 lladdr {mac} dev eth0".split())
        self.client.run(*f"ip route replace {FAR_V6} via fe80::1 dev eth0".split())
        with self.assertSilent():
            self.assertIsNone(probes.source_seen(self.client, holder, FAR_V6))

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
            (folder / "enter-standby.sh").write_text("")
            stop_keepalived(self.router)
            wait_until(
                lambda: "keepalived'" not in str(daemons_of(self.router)), "it to end"
            )
            self.assertForwardsNothing(appliance)
            self.client.run("ip", "route", "delete", FAR_V6)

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

    def test_both_families_fail_over_with_no_pass(self):
        self.activate_with_no_pass()
        for version in (4, 6):
            self.assertReaches(self.client, self.outside, version=version)
        self.assertEqual("standby", self.listed()["Role"])
        wait_until(self.visited, "a visit of the watcher")

    def test_a_failover_with_authenticated_advertisements_needs_no_pass(self):
        self.configure(ha_vrrp_auth_type="AH", ha_vrrp_auth_password="secret")
        self.activate_with_no_pass()
        self.assertEqual("standby", self.listed()["Role"])
        wait_until(self.visited, "a visit of the watcher")

    def test_many_addresses_are_announced_in_short_bursts(self):
        self.router["_floatingips"] += [
            payloads.floating_ip(f"198.18.0.{n}", f"10.1.0.{n}") for n in range(60, 250)
        ]

        def announced():
            asked = capture.packets(protocol="arp", source=FLOATING_IP)
            # keepalived sends only requests, and we follow each with a reply.
            return collections.Counter(
                each.payload[7] for each in asked if each.destination == FLOATING_IP
            )

        with Capture(self.outside) as capture:
            self.activate()
            wait_until(lambda: announced()[2] >= 3, "our three announcements")
            wait_until(
                lambda: announced()[1] - announced()[2] == 1,
                lambda: f"one announcement by keepalived: {announced()}",
            )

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

    def test_an_active_router_has_what_a_legacy_one_has(self):
        self.activate()
        # ECMP and health.
        flows = Flows(self.client, self.appliances, FAR)
        self.addCleanup(flows.close)
        wait_until(lambda: set(flows.survey()) == set(self.appliances), "both legs")
        crashes.kill(self.appliances[0])
        self.addCleanup(crashes.revive, self.appliances[0])
        wait_until(lambda: set(flows.survey()) == {self.appliances[1]}, "one leg")

        # Drift, also of what is keepalived's.
        gateway = base.device_of(self.router["gw_port"], "qg-")
        for edit in (
            f"address delete {FLOATING_IP}/32 dev {gateway}",
            "route delete default",
            "route delete 10.1.0.0/24",
            f"route delete {FAR}/32",
        ):
            with namespace_lock(self.namespace.namespace):
                self.namespace.run("ip", *edit.split())
                self.assertNotEqual([], convergence.differences(self.router))
            convergence.assert_converged(self.router)
        for each in (FLOATING_IP, "route 0.0.0.0/0", "route 10.1.0.0/24"):
            wait_until(lambda each=each: self.log_lines("repaired drift", each), each)

        # An extra default route, and its removal.
        beyond = "198.19.0.1"
        for host in (self.outside, self.appliances[1]):
            host.add_address(beyond, "lo")
        override = payloads.route("0.0.0.0/0", self.appliances[1].address())
        self.build(self.router | {"routes": [override]})
        self.assertReaches(self.client, self.appliances[1], at=beyond)
        convergence.assert_converged(self.server.routers[self.router["id"]])
        self.build(self.router | {"routes": []})
        self.assertReaches(self.client, self.outside, at=beyond, timeout=0)

    def test_a_bad_route_and_a_slow_pass_do_not_delay_putting_the_default_back(self):
        self.activate()
        self.unconverged.add(self.router["id"])
        self.build(self.router | {"routes": [payloads.route("bad", "10.1.0.9")]})
        loop = self.agent.services.watcher.find(self.namespace.namespace)
        reconcile, clock = loop.reconciler.reconcile, mock.Mock(return_value=0)
        self.patch(ha, "time", mock.Mock(monotonic=clock))

        def slowly(*arguments):
            found = reconcile(*arguments)
            clock.return_value += 1
            return found

        self.patch(loop.reconciler, "reconcile", slowly)
        self.namespace.run("ip", "route", "delete", "default")
        wait_until(lambda: self.namespace.ip("route", "show", "default"), "the route")

    def test_release_keeps_a_route_that_keepalived_does_not_know(self):
        plugin = RoutePlugin(self.server)
        self.addCleanup(plugin.stop)
        only = self.appliances[0]
        resource = payloads.resource(f"{FAR}/32", only.address())
        self.router |= {"routes": [], "router_routes": [resource]}
        self.activate()
        self.restart(agent.STOCK)

        status, said = self.release(self.router)
        self.assertEqual(1, status)
        self.assertIn(f"knows nothing of the route {resource['id']}", said)
        self.assertIn(f"--route=destination={FAR}/32,gateway={only.address()}", said)
        self.assertIn(f"static route delete {resource['id']}", said)
        self.assertReaches(self.client, only, at=FAR)

        moved = [payloads.route(f"{FAR}/32", only.address())]
        self.build(self.router | {"routes": moved, "router_routes": []})
        wait_until(
            lambda: self.release(self.server.fetch(self.router["id"]))[0] == 0,
            "keepalived to add the route",
        )
        self.assertEqual([], self.namespace.ip("nexthop"))
        self.assertReaches(self.client, only, at=FAR)

    def test_a_leftover_that_resists_removal_does_not_stop_keepalived(self):
        leftover = hosts.Namespace("snat-" + self.router["id"])
        run("ip", "netns", "add", leftover.namespace)
        failing = fixtures.MockPatchObject(
            plugging, "remove_namespace", side_effect=OSError
        )
        with failing:
            self.activate()
            keepalived = self.agent.router_info[self.router["id"]].keepalived_manager
            pid = keepalived.get_process().pid
        self.build(self.router)
        self.assertFalse(leftover.exists())
        self.assertEqual(pid, keepalived.get_process().pid)

    def test_a_port_that_cannot_be_plugged_does_not_stop_keepalived(self):
        self.activate()
        port = payloads.port(3, "10.3.0.1/24")
        refusal = BridgeError("OVSDB has timed out")
        with fixtures.MockPatchObject(
            self.agent.services.bridge, "write", side_effect=refusal
        ):
            self.router["_interfaces"].append(port)
            self.router["_floatingips"].append(
                payloads.floating_ip("198.18.0.60", "10.2.0.11")
            )
            self.build(self.router)
            self.assertReaches(self.outside, self.appliances[0], at="198.18.0.60")
        self.build(self.router)
        self.assertReaches(self.host(3, "10.3.0.10/24"), self.client)

    def test_a_restart_writes_nothing_and_deletion_leaves_nothing(self):
        self.configure(ha_conntrackd_enabled=True)
        self.activate()
        before = {each.info["name"]: each.pid for each in daemons_of(self.router)}
        self.assertLessEqual({"keepalived", "conntrackd"}, before.keys())
        with self.assertWritesNothing(self.router):
            self.restart()
        self.agent.remove(self.router["id"])
        wait_until(
            lambda: not daemons_of(self.router),
            lambda: f"{daemons_of(self.router)} to end",
        )
        self.assertFalse(
            (config.NEUTRON_STATE / "ha_confs" / self.router["id"]).exists()
        )
        self.assertEqual(
            [], [p for p in self.ovs.ports("br-int") if not p.startswith("host")]
        )

    def test_a_conversion_while_the_agent_is_stopped_leaves_nothing(self):
        self.activate()
        legacy = self.router | {"ha": False}
        del legacy["_ha_interface"]
        self.server.routers[legacy["id"]] = legacy
        self.restart()
        self.agent.wire(legacy)
        self.assertReaches(self.client, self.outside, version=6)
        self.assertEqual(
            [], [d for d in daemons_of(legacy) if d.info["name"] != "radvd"]
        )
        converted = kernel_state.snapshot(self.namespace, self.ovs)
        self.agent.remove(legacy["id"])
        self.build(legacy)
        self.assertReaches(self.client, self.host(OUTSIDE, "198.18.0.9/24"))
        self.assertEqual(kernel_state.snapshot(self.namespace, self.ovs), converted)
