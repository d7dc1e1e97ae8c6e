"""Where a distributed router's parts go, and that none is dropped or doubled."""

import random

import testtools

from l3_route_agent.agent.neutron.dvr_neighbours import Neighbours
from l3_route_agent.model import ip, segments
from l3_route_agent.model.kernel import BridgePort
from l3_route_agent.model.parts import desire_parts
from l3_route_agent.model.payload import PayloadError
from l3_route_agent.model.router import Settings
from l3_route_agent.plan.flows import Tenant, plan_steering
from l3_route_agent.plan.ports import plan_plugging
from tests import payloads
from tests.observations import holding

HOSTS = {
    "network": "dvr_snat",
    "other": "dvr_snat",
    "compute": "dvr",
    "inner": "dvr_no_external",
}


def router(**fields):
    interface, gateway = (
        payloads.port(1, "10.1.0.1/24"),
        payloads.port(9, "198.18.0.2/24"),
    )
    return payloads.distributed(
        payloads.router(interface, gateway=gateway, **fields), "network"
    )


def parts_on(host, payload):
    parts = desire_parts(payload, Settings(host=host, agent_mode=HOSTS[host]))
    return {each.namespace.partition("-")[0]: each for each in parts.namespaces}


class PlacementTest(testtools.TestCase):
    def test_after_a_reboot_only_shared_ports_go_back_to_the_dead_vlan(self):
        for kind, desired in parts_on("network", router()).items():
            rows = {
                port.device: BridgePort(
                    port.device, port.id, port.mac.hex(":"), "", True
                )
                for port in desired.router.ports
            }
            steps = plan_plugging(desired, holding(stranded=frozenset(rows)), rows)
            self.assertEqual(list(rows), steps.move_in)
            self.assertEqual(list(rows) if kind == "qrouter" else [], steps.drop_rows)

    def test_each_mode_has_its_namespaces(self):
        self.assertEqual(
            {
                "network": ["qrouter", "snat", "fip"],
                "other": ["qrouter", "fip"],
                "compute": ["qrouter", "fip"],
                "inner": ["qrouter"],
            },
            {host: list(parts_on(host, router())) for host in HOSTS},
        )

    def test_each_floating_ip_is_translated_and_reported_on_exactly_one_host(self):
        chance = random.Random(8)
        for _ in range(30):
            floating_ips = payloads.many_floating_ips(12, "198.18.0.20", "10.1.0.20")
            for each in floating_ips:
                each["host"] = chance.choice(["network", "other", "compute", None])
                each["dvr_snat_bound"] = each["host"] is None
            payload = router(floating_ips=floating_ips)
            parts = [
                part
                for host in HOSTS
                for part in parts_on(host, payload).values()
                if part.elements
            ]
            self.assertEqual(
                sorted(
                    ip.parse_address(each["floating_ip_address"])
                    for each in floating_ips
                ),
                sorted(a for part in parts for a in part.elements["floating_to_fixed"]),
            )
            self.assertEqual(
                sorted(each["id"] for each in floating_ips),
                sorted(i for part in parts for i in part.router.reported_statuses),
            )

    def test_a_backup_inside_does_not_outrank_a_nexthop_outside(self):
        routes = [
            payloads.resource("172.16.0.0/16", "198.18.0.9"),
            payloads.resource("172.16.0.0/16", "10.1.0.9", distance=2),
        ]
        parts = parts_on("network", router(router_routes=routes))
        prefix = ip.parse_prefix("172.16.0.0/16")
        self.assertNotIn(prefix, parts["qrouter"].selection.routes)
        self.assertEqual(2, len(parts["snat"].selection.ecmp[prefix]))

    def test_malformed_parts_are_refused_with_their_cause(self):
        for fields, cause in (
            ({"_snat_router_interfaces": [{"id": "x"}]}, "is not a UUID"),
            ({"_floatingip_agent_interfaces": 7}, "is not a list"),
            ({"l3_route_agent_node": {"joint": "x"}}, "is damaged"),
            (payloads.with_vrrp({}) | {"ha_vr_id": 0}, "from 1 to 255"),
        ):
            error = self.assertRaises(
                PayloadError, parts_on, "network", router() | fields
            )
            self.assertIn(cause, str(error))

    def test_only_the_agent_ports_own_segment_is_on_link(self):
        port = payloads.port(
            9, "198.18.0.3/24", extra=["198.18.1.0/24", "198.18.2.0/24"]
        )
        subnets = [
            segments.NetworkSubnet(ip.parse_prefix(f"198.18.{n}.0/24"), segment)
            for n, segment in enumerate("aab")
        ]
        kept = segments.within_segment(port, subnets)["extra_subnets"]
        self.assertEqual(["198.18.1.0/24"], [each["cidr"] for each in kept])

    def test_a_standby_steers_nothing_and_is_not_filtered_out(self):
        described = parts_on("network", router())["snat"].router
        for steered, macs in ((True, {described.gateway.mac}), (False, {b""})):
            tenant = Tenant(described, steered)
            steering = plan_steering([tenant], {described.gateway.id: 7}, [4])
            self.assertEqual(macs, {target.mac for target in steering.targets})


class NeighboursTest(testtools.TestCase):
    def test_news_wins_over_a_listing_that_was_on_its_way(self):
        interface = payloads.port(1, "10.1.0.1/24")
        subnet_id = interface["subnets"][0]["id"]

        def vm(number, *pairs):
            return {
                "device_owner": "compute:nova",
                "mac_address": f"fa:16:3e:00:00:{number}",
                "fixed_ips": [
                    {"subnet_id": subnet_id, "ip_address": f"10.1.0.{number}"}
                ],
                "allowed_address_pairs": [
                    {"ip_address": a, "mac_address": m} for a, m in pairs
                ],
            }

        def list_ports(_subnet_id):
            neighbours.hear(subnet_id, "10.1.0.10", None)
            neighbours.hear(subnet_id, "10.1.0.12", "fa:16:3e:00:00:12")
            mac = "fa:16:3e:00:00:11"
            return [
                vm(10),
                vm(11, ("10.1.0.99/32", mac), ("10.1.0.64/26", mac), ("x", mac)),
            ]

        neighbours = Neighbours(list_ports)
        self.assertEqual([interface["id"]], neighbours.facts([interface])["unlisted"])
        neighbours.refresh([interface], sync=1)
        known = {
            f"10.1.0.{n}": f"fa:16:3e:00:00:{m}"
            for n, m in ((11, 11), (12, 12), (99, 11))
        }
        self.assertEqual(
            {"neighbours": {interface["id"]: known}, "unlisted": []},
            neighbours.facts([interface]),
        )
