"""A distributed router whose three namespaces are all on one node."""

import fixtures

from functional import convergence
from functional.node import agent, base
from functional.node.base import FLOATING_IP, GATEWAY_IP, OUTSIDE, A, B
from functional.sandbox import command, config, hosts, seal
from functional.sandbox.capture import Capture
from functional.sandbox.stream import Stream
from functional.sandbox.waiting import map_at_once, wait_until
from l3_route_agent.dataplane import client, entrypoints
from l3_route_agent.dataplane.programs import ProgramError
from l3_route_agent.plan import owners
from tests import payloads
from tests.simulated_kernel import narrowed

HERE = seal.HOSTNAME
CENTRAL_IP = "198.18.0.51"
FAR = "172.16.0.1"
FLOATING = hosts.Namespace(f"fip-{payloads.network_id(OUTSIDE)}")


def local(address, fixed_address, scope=None, **fields):
    return payloads.floating_ip(address, fixed_address, scope) | {"host": HERE} | fields


class DistributedTest(base.NodeTest):
    def setUp(self):
        agent.open_vswitch()
        self.configure(agent_mode="dvr_snat")
        super().setUp()
        self.floating, self.central, self.masked = (self.vm(A, n) for n in (10, 11, 12))
        self.other, self.outside = self.vm(B), self.upstream()
        bound = local(CENTRAL_IP, "10.1.0.11", host=None, dvr_snat_bound=True)
        self.router = payloads.distributed(
            base.usual_router(floating_ips=[local(FLOATING_IP, "10.1.0.10"), bound]),
            HERE,
        )
        self.server.ports = [
            {
                "device_owner": "compute:nova",
                "mac_address": self.floating.mac,
                "fixed_ips": [self.fixed_ip("10.1.0.10")],
            }
        ]
        self.namespace = base.namespace_of(self.router)
        self.snat = hosts.Namespace(f"snat-{self.router['id']}")

    def fixed_ip(self, address):
        subnet = self.router["_interfaces"][0]["subnets"][0]
        return {"subnet_id": subnet["id"], "ip_address": address}

    def neighbours(self):
        return {
            e["dst"]: e["lladdr"]
            for e in self.namespace.ip("neigh", "show", "nud", "permanent")
        }

    def assertAllWork(self):
        outside = self.outside
        self.assertReaches(self.masked, self.other, as_source="10.1.0.12")
        self.assertReaches(self.masked, outside, as_source=GATEWAY_IP)
        for vm, address in ((self.floating, FLOATING_IP), (self.central, CENTRAL_IP)):
            self.assertReaches(vm, outside, as_source=address)
            self.assertReaches(outside, vm, at=address, as_source=outside.address())

    def test_each_way_out_and_in(self):
        self.build(self.router)
        self.assertAllWork()
        self.assertReaches(self.masked, self.outside, version=6)
        self.assertReaches(
            self.masked, self.floating, at=FLOATING_IP, as_source=GATEWAY_IP
        )
        for each in self.router["_floatingips"]:
            self.assertStatus(each, "ACTIVE")
        convergence.assert_converged(self.router)
        self.assertEqual((0, []), command.table("check"))
        for source, destination, crossed in (
            ("198.18.0.1", FLOATING_IP, ["fip", "qrouter"]),
            ("10.1.0.10", "198.18.0.1", ["qrouter", "fip"]),
            ("10.1.0.12", "198.18.0.1", ["qrouter", "snat"]),
            ("198.18.0.1", CENTRAL_IP, ["snat"]),
        ):
            status, steps = command.table(
                "trace", self.router["id"], source, destination
            )
            found = [
                s["Result"].partition("-")[0] for s in steps if s["Step"] == "namespace"
            ]
            self.assertEqual((0, crossed), (status, found), steps)
        # The ndp_proxy extension's, which is left alone.
        pair = "fpr-" + self.router["id"][:10]
        FLOATING.run(
            *f"ip route add 2001:db8:1::10 via fe80::1 dev {pair} proto static".split()
        )
        # As when another external network's pool has overwritten it.
        (config.NEUTRON_STATE / "fip-linklocal-networks").unlink()
        with self.assertWritesNothing(self.router):
            self.restart()
        self.assertIn("2001:db8:1::10", FLOATING.run("ip", "-6", "route"))
        self.assertEqual([], self.log_lines("drift"))

        self.agent.remove(self.router["id"])
        self.assertEqual(
            [], [n for n in (self.namespace, self.snat, FLOATING) if n.exists()]
        )
        self.assertEqual(
            [], [p for p in self.ovs.ports("br-int") if not p.startswith("host")]
        )

    def test_a_route_outside_escapes_a_wider_one_inside(self):
        beyond = self.host(OUTSIDE, "198.18.0.9/24")
        beyond.add_address(FAR, "lo")
        self.other.add_address("172.17.0.1", "lo")
        self.router["routes"] = [
            payloads.route("172.16.0.0/12", self.other.address()),
            payloads.route("172.16.0.0/24", beyond.address()),
        ]
        self.build(self.router)
        self.assertReaches(self.masked, self.other, at="172.17.0.1")
        self.assertReaches(self.masked, beyond, at=FAR, as_source=GATEWAY_IP)
        self.assertReaches(self.floating, beyond, at=FAR, as_source=FLOATING_IP)

        def reasons():
            return [
                row["Reason"] for row in command.table("routes", self.router["id"])[1]
            ]

        wait_until(
            lambda: all("answers" in each for each in reasons()),
            lambda: f"the probes' verdicts in {reasons()}",
        )

    def test_drift_is_repaired_in_every_namespace(self):
        self.build(self.router)
        self.assertAllWork()
        pair, far_end = (end + self.router["id"][:10] for end in ("rfp-", "fpr-"))
        interface = base.device_of(self.router["_interfaces"][0])
        for namespace, edit in (
            (self.namespace, "ip rule delete from 10.1.0.10"),
            (self.namespace, "ip route flush table 16"),
            (self.namespace, f"ip neigh delete 10.1.0.10 dev {interface}"),
            (self.namespace, f"ip link delete {pair}"),
            (FLOATING, f"ip route delete {FLOATING_IP}"),
            # Each of these raises an event only on the side that has nothing to mend.
            (FLOATING, f"ip link set {far_end} mtu 1300"),
            (FLOATING, f"ip link set {far_end} address 02:00:00:00:00:01"),
            (self.namespace, f"ip link set {pair} address 02:00:00:00:00:02"),
            (self.snat, "nft flush ruleset"),
            (self.snat, f"ip netns delete {self.snat.namespace}"),
            (FLOATING, f"ip netns delete {FLOATING.namespace}"),
        ):
            repairs = self.agent.services.repairs
            namespace.run(*edit.split())
            wait_until(lambda count=repairs: self.agent.services.repairs > count, edit)
            convergence.assert_converged(self.router)
            self.agent.wire(self.router)
        self.assertAllWork()

    def test_floating_ips_whose_nat_fails_are_in_error_and_attract_nothing(self):
        failure = ProgramError("nft has failed")
        with fixtures.MockPatchObject(entrypoints, "change_table", side_effect=failure):
            self.build(self.router)
            for each in self.router["_floatingips"]:
                self.assertStatus(each, "ERROR")
            self.assertNotIn(FLOATING_IP, FLOATING.run("ip", "route"))
        self.assertAllWork()

    def test_neighbours_follow_the_server(self):
        self.build(self.router)
        self.assertEqual(self.floating.mac, self.neighbours()["10.1.0.10"])
        entry = self.fixed_ip("10.1.0.77") | {"mac_address": "FA:16:3E:00:00:77"}
        news = {"router_id": self.router["id"], "arp_table": entry}
        self.agent.add_arp_entry(None, news)
        wait_until(
            lambda: self.neighbours().get("10.1.0.77") == "fa:16:3e:00:00:77",
            "the entry",
        )
        self.agent.del_arp_entry(None, news)
        wait_until(lambda: "10.1.0.77" not in self.neighbours(), "its removal")

        self.server.failure = OSError("the server is away")
        self.restart()
        self.assertIn("10.1.0.10", self.neighbours())
        self.server.failure, self.server.ports = None, []
        wait_until(lambda: "10.1.0.10" not in self.neighbours(), "a second try")

    def test_a_migrating_vm_is_announced_only_once_it_is_here(self):
        coming = local("198.18.0.63", "10.2.0.10", host="elsewhere", dest_host=HERE)
        with Capture(self.outside) as heard:
            self.build(self.router | {"_floatingips": [coming]})
            wait_until(
                lambda: heard.packets(protocol="arp", source="198.18.0.3"), "the port"
            )
            self.assertEqual([], heard.packets(source="198.18.0.63"))
            self.assertEqual({}, self.server.statuses)
            self.build(self.router | {"_floatingips": [coming | {"host": HERE}]})
            wait_until(
                lambda: heard.packets(protocol="arp", source="198.18.0.63"), "the VM"
            )

    def test_a_subnet_in_the_outside_scope_leaves_by_this_node(self):
        scoped = payloads.port(3, "10.3.0.1/24", scopes=("public", None))
        router = base.usual_router(floating_ips=[local(FLOATING_IP, "10.1.0.10")])
        router["gw_port"]["address_scopes"]["4"] = "public"
        router["_interfaces"].append(scoped)
        self.build(payloads.distributed(router, "elsewhere"))
        vm = self.host(3, "10.3.0.10/24")
        self.outside.run("ip", "route", "add", "10.3.0.0/24", "via", "198.18.0.3")
        self.assertReaches(vm, self.outside, as_source=vm.address())
        self.assertReaches(self.outside, self.floating, at=FLOATING_IP)
        self.assertNothingArrives(vm, self.floating)

    def second_router(self, number=3):
        router = payloads.router(
            payloads.port(number, f"10.{number}.0.1/24"),
            gateway=payloads.port(OUTSIDE, f"198.18.0.{number + 1}/24"),
            floating_ips=[local(f"198.18.0.{60 + number}", f"10.{number}.0.10")],
        )
        shared = "_floatingip_agent_interfaces"
        return payloads.distributed(router, "elsewhere") | {shared: self.router[shared]}

    def test_a_problem_in_the_fip_namespace_is_only_its_own_routers(self):
        self.build(self.router)
        routes = [payloads.route("2001:db8:f::/48", "198.18.0.77")]
        faulty = self.build(self.second_router() | {"routes": routes})
        results = [
            self.agent.router_info[each["id"]]._status.results[FLOATING.namespace]
            for each in (self.router, faulty)
        ]
        self.assertEqual([0, 1], [len(each.problems) for each in results])

        def failed():
            return [row["ID"] for row in command.table("list")[1] if row["Last Error"]]

        wait_until(failed, "the error to be listed")
        self.assertEqual([faulty["id"]], failed())

    def test_a_failed_pass_in_the_fip_namespace_is_the_last_error(self):
        self.build(self.router)
        failure = OSError("no reading")
        with fixtures.MockPatchObject(
            owners, "_beside_other_routers", side_effect=failure
        ):
            self.build(self.router | {"_floatingips": []})
            wait_until(
                lambda: "no reading" in str(command.table("list")[1][0]["Last Error"]),
                "the error to be listed",
            )

    def test_routers_that_arrive_at_once_all_get_their_part(self):
        routers = [self.second_router(number) for number in range(3, 11)]
        self.server.routers.update((each["id"], each) for each in routers)
        fetched = [self.server.fetch(each["id"]) for each in routers]
        map_at_once(self.agent._process_router_if_compatible, fetched)
        self.assertEqual(8, len([r for r in FLOATING.ip("rule") if "iif" in r]))
        for router in routers:
            self.agent.wire(router)
            self.assertStatus(router["_floatingips"][0], "ACTIVE")
        self.assertReaches(
            self.outside, self.host(10, "10.10.0.10/24"), at="198.18.0.70"
        )

    def test_an_update_reads_only_its_own_share(self):
        routes = [payloads.route("172.16.0.0/16", f"198.18.0.{n}") for n in (8, 9)]
        neighbour = self.build(self.second_router() | {"routes": routes[:1]})
        self.build(self.router | {"routes": routes})
        convergence.assert_converged(neighbour)
        survey, reads = client.survey, []

        def noted(namespace, what):
            found = survey(namespace, what)
            if what.tables is not None:
                reads.append(
                    (found, survey(namespace, what._replace(tables=None)), what)
                )
            return found

        added = local("198.18.0.52", "10.1.0.12")
        self.router["_floatingips"].append(added)
        with fixtures.MockPatchObject(client, "survey", noted):
            self.build(self.router | {"routes": routes})
        ((found, whole, what),) = reads
        self.assertEqual((2, 3), (len(found.links), len(whole.links)))
        expected = narrowed(whole, what)
        self.assertCountEqual(expected.routes, found.routes)
        self.assertCountEqual(expected.policy.routes, found.policy.routes)
        self.assertEqual(expected.policy[::2], found.policy[::2])
        self.assertEqual(expected[:4], found[:4])
        self.assertStatus(added, "ACTIVE")
        self.assertReaches(self.outside, self.masked, at="198.18.0.52")

        # What it did not read is still known to be ours.
        FLOATING.run("ip", "route", "delete", "198.18.0.63")
        wait_until(lambda: self.log_lines("198.18.0.63"), "the repair to be logged")

    def test_an_update_restores_the_shared_port_for_all_though_one_is_paused(self):
        self.build(self.router)
        neighbour = self.build(self.second_router())
        convergence.assert_converged(neighbour)
        command.run("pause", neighbour["id"])
        port = base.device_of(self.router["_floatingip_agent_interfaces"][0], "fg-")
        FLOATING.run("ip", "link", "set", port, "down")
        self.build(neighbour | {"_floatingips": []})
        self.assertReaches(self.floating, self.outside, as_source=FLOATING_IP)
        tables = FLOATING.run("ip", "-4", "route", "show", "table", "all")
        self.assertEqual(2, tables.count("default"))
        command.run("resume", neighbour["id"])

    def test_a_floating_ip_moves_between_routers_in_either_order(self):
        neighbour, vm = self.second_router(), self.host(3, "10.3.0.10/24")
        taken = neighbour | {"_floatingips": [local(FLOATING_IP, "10.3.0.10")]}
        for each in (self.router, neighbour, taken):
            self.build(each)
        # The former router hears of something else first, and takes the route back.
        self.router["_floatingips"].append(local("198.18.0.52", "10.1.0.12"))
        self.build(self.router)
        self.build(self.router | {"_floatingips": []})
        self.assertReaches(self.outside, vm, at=FLOATING_IP)

    def test_routers_of_both_classes_share_the_fip_namespace(self):
        neighbour = self.second_router()
        self.configure("l3_route_agent", exclude_routers=[neighbour["id"]])
        self.restart()
        self.build(neighbour)
        vm = self.host(3, "10.3.0.10/24")
        self.assertReaches(self.outside, vm, at="198.18.0.63")
        with Stream(self.outside, vm, "198.18.0.63") as stream:
            self.build(self.router)
            self.assertAllWork()
            self.agent.remove(self.router["id"])
            stream.wait_for_echoes()
        self.assertEqual([], stream.lost)
        self.assertEqual(1, len([r for r in FLOATING.ip("rule") if "iif" in r]))
        self.agent.remove(neighbour["id"])
        self.agent.fipnamespace_delete_on_ext_net(None, payloads.network_id(OUTSIDE))
        self.assertFalse(FLOATING.exists())

    def test_hand_back_and_takeover_lose_nothing(self):
        self.router["routes"] = [
            payloads.route(f"{FAR}/32", f"10.2.0.{n}") for n in (10, 11)
        ]
        self.build(self.router)
        self.assertAllWork()
        outside = self.outside
        with (
            Stream(outside, self.floating, FLOATING_IP) as floating,
            Stream(self.masked, self.other, self.other.address()) as east_west,
            Stream(self.masked, outside, outside.address()) as masked,
        ):
            self.restart(agent.STOCK)
            masked.wait_for_echoes()
            self.restart()
            convergence.assert_converged(self.router)
            masked.wait_for_echoes()
        self.assertEqual(([], [], []), (floating.lost, east_west.lost, masked.lost))
        # Stock finds the rule by the priority that we gave it.
        self.restart(agent.STOCK)
        self.build(self.router | {"_floatingips": []})
        self.assertNotIn("10.1.0.10", self.namespace.run("ip", "rule"))
        self.restart()

    def test_conversions_leave_nothing(self):
        legacy = self.router | {"distributed": False}
        for while_stopped in (False, True):
            self.build(self.router)
            self.assertReaches(self.outside, self.floating, at=FLOATING_IP)
            if while_stopped:
                self.server.routers[legacy["id"]] = legacy
                self.restart()
            self.build(legacy)
            self.assertReaches(self.outside, self.floating, at=FLOATING_IP)
            self.assertFalse(self.snat.exists())
            self.assertEqual(
                (3, {}), (len(self.namespace.ip("rule")), self.neighbours())
            )
            if not while_stopped:
                self.assertFalse(FLOATING.exists())
                self.assertEqual(
                    "", (config.NEUTRON_STATE / "fip-priorities").read_text()
                )
        # Only a distributed router's deletion takes the leftover fip namespace along.
        self.build(self.router)
