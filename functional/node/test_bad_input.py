import copy
import shlex
import shutil

from functional.node import agent, base, confined
from functional.node.base import FLOATING_IP, GATEWAY_IP, OUTSIDE, A, B
from functional.sandbox import seal
from functional.sandbox.stream import Stream
from l3_route_agent.dataplane import context
from tests import payloads


class BadObjectTest(base.NodeTest):
    def test_one_floating_ip_cannot_be_programmed(self):
        good = payloads.floating_ip(FLOATING_IP, "10.1.0.10")
        malformed = payloads.floating_ip("198.18.0.51 }; flush ruleset", "10.2.0.10")
        clashing = payloads.floating_ip(GATEWAY_IP, "10.2.0.11")
        router = self.build(base.usual_router(floating_ips=[malformed, good, clashing]))

        self.assertStatus(good, "ACTIVE")
        self.assertReaches(self.upstream(), self.vm(A), at=FLOATING_IP)
        for bad, cause in (
            (malformed, "not an IP address"),
            (clashing, "already uses"),
        ):
            self.assertStatus(bad, "ERROR")
            self.assertEqual(1, len(self.log_lines(router["id"], bad["id"], cause)))

    def test_bad_routes_fail_alone_even_within_an_ecmp_group(self):
        router = self.build(
            base.usual_router(
                routes=[
                    payloads.route("172.16.0.0/33", "10.2.0.10"),
                    payloads.route("172.16.0.0/16", "10.2.0.255"),
                    payloads.route("172.16.0.0/16", "10.2.0.10"),
                    payloads.route("2001:db8:f::/48", "10.2.0.10"),
                    "not a route",
                ]
            )
        )
        self.unconverged.add(router["id"])
        client, appliance = self.vm(A), self.vm(B)
        appliance.add_address("172.16.0.1/32")
        self.assertReaches(client, appliance, at="172.16.0.1")

        with self.assertWritesNothing(router):
            self.agent.update(router, wire=False)
        for words in (
            ("172.16.0.0/33", "impossible prefix length"),
            ("172.16.0.0/16 via 10.2.0.255", "refused: Nexthop has invalid gateway"),
            ("2001:db8:f::/48 via 10.2.0.10", "refused: Linux routes no IPv6"),
            ("not a route", "is not an object"),
        ):
            self.assertEqual(1, len(self.log_lines(router["id"], *words)), words)

    def test_a_route_whose_obstacle_goes_in_the_same_update_is_soon_installed(self):
        obstacle = payloads.route("2001:db8:2::10/128", "2001:db8:2::11")
        route = payloads.route("2001:db8:f::/48", "2001:db8:2::10")
        router = self.build(base.usual_router(routes=[obstacle]))
        client, appliance = self.vm(A), self.vm(B)
        appliance.add_address("2001:db8:f::1/128")
        # The first pass's own events must not bring the retry.
        self.assertReaches(client, appliance)
        with self.assertWritesNothing(router):
            self.agent.update(router, wire=False)
        self.agent.update(router | {"routes": [route]}, wire=False)
        self.assertReaches(client, appliance, at="2001:db8:f::1")
        self.assertEqual([], self.log_lines("repaired drift"))

    def test_an_address_that_the_kernel_refuses_fails_alone(self):
        router = base.usual_router()
        router["_interfaces"][1]["mtu"] = 1200  # too small for IPv6
        self.build(router)
        self.unconverged.add(router["id"])
        self.assertReaches(self.vm(A), self.vm(B))
        self.assertTrue(self.log_lines(router["id"], "2001:db8:2::1/64", "refused"))

    def test_absent_keys_unknown_keys_and_addressless_ports_are_ordinary(self):
        bare = {key: payloads.port(OUTSIDE)[key] for key in ("id", "mac_address")}
        payload = {
            "id": payloads.new_id(),
            "external_gateway_info": None,
            "gw_port": bare,
            "from_a_later_release": [1],
        }
        self.agent.update(payload, wire=False)
        self.assertIn(
            base.device_of(bare, "qg-"), base.namespace_of(payload).run("ip", "link")
        )
        self.assertEqual([], self.log_lines(payload["id"]))


class BadPayloadTest(base.NodeTest):
    def test_the_router_keeps_its_last_good_state(self):
        good = self.build(base.usual_router())
        vm, outside = self.vm(A), self.upstream()
        for damage, cause in (
            ({"_interfaces": [{"id": "qr-; reboot"}]}, "is not a UUID"),
            ({"routes": "none"}, "is not a list"),
            ({"routes": payloads.many_routes(50_001, "10.1.0.9")}, "limit is 50,000"),
        ):
            with self.assertWritesNothing(good):
                self.agent.process(copy.deepcopy(good) | damage)
            self.assertTrue(self.log_lines(good["id"], "refused", cause), cause)
        self.assertEqual(
            good["routes"], self.agent.router_info[good["id"]].router["routes"]
        )
        self.assertReaches(vm, outside, as_source=FLOATING_IP)

    def test_a_bad_first_payload_leaves_a_stock_router_as_it_is(self):
        self.restart(agent.STOCK)
        good = self.build(base.usual_router())
        self.agent.halt()
        self.agent = agent.Agent(self.server)
        with self.assertWritesNothing(good):
            self.agent.process(copy.deepcopy(good) | {"routes": 7})
            # As the metadata driver does next.
            self.agent.router_info[good["id"]].iptables_manager.apply()
        self.assertReaches(self.vm(A), self.upstream(), as_source=FLOATING_IP)
        self.agent.update(good)


class StartUpTest(base.NodeTest):
    def restart_with_daemon_command(self, command):
        """Returns having checked that a live router did not notice."""
        self.build(base.usual_router())
        vm, outside = self.vm(A), self.upstream()
        self.assertReaches(vm, outside)
        with Stream(vm, outside, outside.address()) as stream:
            self.agent.halt()
            context.privileged.stop()
            self.addCleanup(context.privileged.stop)
            self.configure(context.CONFIG_SECTION, helper_command=command)
            self.restart()
            stream.wait_for_echoes()
        self.assertEqual([], stream.lost)
        self.assertIsNone(self.agent.services)
        self.assertReaches(outside, vm, at=FLOATING_IP)

    def test_a_missing_nft_is_explained(self):
        helper = shutil.which("privsep-helper")
        self.restart_with_daemon_command(f"env PATH=/nonexistent {helper}")
        self.assertTrue(self.log_lines("nft is not installed", "Install the nftables"))

    def test_an_selinux_denial_is_explained(self):
        self.restart_with_daemon_command(
            shlex.join([*confined.COMMAND, "privsep-helper"])
        )
        (line,) = self.log_lines("is off", "SELinux denies neutron_t", "policy module")
        self.assertNotIn("sudoers", line)

    def test_a_daemon_that_rootwrap_cannot_start_is_explained(self):
        configuration = seal.STATE / "no-helper.conf"
        configuration.write_text("[DEFAULT]\nfilters_path = /none\nexec_dirs = /none\n")
        self.restart_with_daemon_command(
            f"neutron-rootwrap {configuration} privsep-helper"
        )
        self.assertTrue(self.log_lines("daemon cannot run", "exec_dirs"))
