"""The tables of pins, preemption, health checks and gateways, as pure functions."""

import random

import testtools

from l3_route_agent.model import checks, choice, gateway_api, ip, limits, pins
from l3_route_agent.model.candidates import Candidate
from l3_route_agent.model.health import Health
from l3_route_agent.model.kernel import Leg
from l3_route_agent.model.parts import Kind, desire_parts
from l3_route_agent.model.payload import PayloadError
from l3_route_agent.model.router import Settings
from l3_route_agent.model.routes import direct_routes
from l3_route_agent.plan import flows
from l3_route_agent.plan.choice import choose_legs, keeps_connections
from tests import payloads
from tests.random_routers import History

A, B = (Leg("qr-00000000-00", bytes([10, 0, 0, n])) for n in (2, 3))
UP, DOWN, DOUBTFUL = Health.UP, Health.DOWN, Health.DOUBTFUL


def desired_of(payload):
    return desire_parts(payload, Settings()).namespaces[0]


def random_routers():
    for seed in range(150):
        history = History(seed, with_resources=True)
        desired = desired_of(history.with_choices(history.step(), seed % 2))
        main = {**desired.selection.routes, **direct_routes(desired.router)}
        longest = ip.PrefixTable((p, p) for p in main)
        addresses = [ip.parse_address(a) for a in ("203.0.113.1", "2001:db8:ffff::1")]
        addresses += (
            p.network[:-1] + bytes([p.network[-1] | n]) for p in main for n in (0, 9)
        )
        yield desired, main, {each: longest.get(each) for each in addresses}


def look_up(table, address):
    found = ip.PrefixTable((p, (leg,)) for p, leg in table.items()).get(address)
    return found and found[0]


class TablesTest(testtools.TestCase):
    def test_a_leg_keeps_just_the_connections_whose_prefix_may_use_it(self):
        kept = 0
        for desired, _, prefixes in random_routers():
            found = desired.pins
            for target in found.rivals:
                for address, prefix in prefixes.items():
                    leg = look_up(found.tables[target], address)
                    rivals = desired.selection.rivals.get(prefix, ())
                    may = prefix in found.prefixes and target in rivals
                    self.assertEqual(checks.leg_of(target) if may else None, leg)
                    kept += may
        self.assertGreater(kept, 100)

    def test_a_gateways_table_leads_to_no_other_and_takes_nothing_from_inside(self):
        taken = 0
        for desired, main, prefixes in random_routers():
            gateways = {port.device for port in desired.router.gateways}
            for device in gateways if len(gateways) > 1 else ():
                for address, prefix in prefixes.items():
                    leg = look_up(desired.pins.tables[Leg(device)], address)
                    self.assertIn(leg and leg.device, (None, device))
                    usual = main[prefix].legs if prefix in main else ()
                    if leg and leg.nexthop:
                        taken += 1
                        self.assertLessEqual({each.device for each in usual}, gateways)
        self.assertGreater(taken, 100)

    def test_a_new_connection_prefers_a_gateway_only_for_the_default_and_on_link(self):
        preferred = 0
        for desired, main, prefixes in random_routers():
            for table in desired.pins.preferences.values():
                for address, prefix in prefixes.items():
                    if leg := look_up(table, address):
                        preferred += 1
                        self.assertEqual(bool(leg.nexthop), not prefix.length)
                        self.assertTrue(
                            all(g.device[:2] == "qg" for g in main[prefix].legs)
                        )
        self.assertGreater(preferred, 100)

    def test_disabled_routes_count_toward_a_prefixes_limit(self):
        routes = [
            payloads.resource("172.16.0.0/16", f"10.1.0.{n}", admin_state_up=n > 200)
            for n in range(2, 202)
        ]
        (rivals,) = (
            some
            for prefix, some in desired_of(
                two_gateways(router_routes=routes)
            ).selection.rivals.items()
            if prefix.length
        )
        self.assertEqual(128, len(rivals))
        self.assertIn(ip.parse_address("10.1.0.201"), [each.nexthop for each in rivals])

    def test_past_a_limit_only_the_gateways_have_pins(self):
        def pinned(count):
            routes = [
                payloads.route(f"172.16.{n // 2}.0/24", f"10.1.0.{n + 2}")
                for n in range(count)
            ]
            return desired_of(two_gateways(routes=routes)).pins.prefixes

        self.assertEqual(62, len(pinned(122)))
        self.assertEqual({ip.DEFAULT_V4}, pinned(124))
        self.patch(pins, "MAX_ROUTES", 100)
        self.assertEqual({ip.DEFAULT_V4}, pinned(122))


class HealthTest(testtools.TestCase):
    def test_a_primary_that_does_not_preempt_waits_only_for_a_live_backup(self):
        pair = Candidate(0, A, preempts=False), Candidate(1, B)
        for in_use, backup, chosen in (
            ([], UP, A),
            ([A], UP, A),
            ([B], UP, B),
            ([B], DOUBTFUL, B),
            ([B], Health.UNKNOWN, B),
            ([B], DOWN, A),
        ):
            found = choose_legs(pair, in_use, {A: UP, B: backup}.get)
            self.assertEqual([chosen], list(found), (in_use, backup))

    def test_connections_leave_a_dead_leg_only_for_one_that_answers(self):
        for did in (False, True):
            self.assertIs(False, keeps_connections(DOWN, [DOWN, UP], did))
            self.assertIs(True, keeps_connections(DOWN, [DOWN], did))
            self.assertIs(did, keeps_connections(DOWN, [DOUBTFUL], did))
            self.assertIs(did, keeps_connections(Health.UNKNOWN, [UP], did))

    def test_no_check_is_for_a_link_local_or_metadata_address(self):
        for address in (
            *("169.254.169.254", "fe80::a9fe:a9fe", "::ffff:169.254.169.254"),
            *(
                "169.254.0.1",
                "127.0.0.1",
                "0.0.0.1",
                "255.255.255.255",
                "ff02::1",
                "::",
            ),
        ):
            check = {"type": "icmp", "address": address}
            self.assertRaises(ValueError, checks.parse_check, check)

    def test_a_route_past_the_limit_of_checks_fails_alone(self):
        routes = [
            payloads.resource(
                f"172.16.{n}.0/24", "10.1.0.9", health_check={"type": "tcp", "port": n}
            )
            | {"was_usable": n > 1}
            for n in range(1, checks.MAX_PER_ROUTER + 2)
        ]
        random.Random(0).shuffle(routes)
        desired = desired_of(two_gateways(router_routes=routes))
        (refused,) = desired.router.resources.malformed
        self.assertEqual([refused.id], [r["id"] for r in routes if not r["was_usable"]])


def two_gateways(**fields):
    floating_ips = [
        payloads.floating_ip(f"198.{n}.0.50", f"10.1.0.{n}")
        | {"floating_network_id": payloads.network_id(n)}
        for n in (18, 19)
    ]
    first, second = (payloads.port(n, f"198.{n}.0.2/24") for n in (18, 19))
    return payloads.router(
        payloads.port(1, "10.1.0.1/24"),
        gateway=first,
        other_gw_ports=[second],
        floating_ips=floating_ips,
        **fields,
    )


class GatewaysTest(testtools.TestCase):
    def test_limits_and_flows_are_on_the_gateway_that_owns_the_address(self):
        addresses = [f"198.{n}.0.{host}" for n in (18, 19) for host in (2, 50)]
        rules = [payloads.limited(each, egress=(100, 0)) for each in addresses]
        desired = desired_of(two_gateways(**{limits.PAYLOAD_KEY: rules}))
        owners = [port for port in desired.router.gateways for _ in range(2)]
        self.assertEqual(
            [(port.device, each) for port, each in zip(owners, addresses, strict=True)],
            [(each.device, ip.show(each.address)) for each in desired.limits],
        )
        vlans = {port.id: port.fixed_ips[0].address[1] for port in owners}
        steering = flows.plan_steering([flows.Tenant(desired.router)], vlans, ())
        self.assertEqual(
            [
                (vlans[p.id], each, p.mac)
                for p, each in zip(owners, addresses, strict=True)
            ],
            [(v, ip.show(a), mac) for v, a, mac in steering.targets if len(a) == 4],
        )

    def test_stock_sees_only_the_first_gateways_floating_ips_and_we_see_all(self):
        whole = two_gateways()
        sent = gateway_api.withheld(whole, payloads.network_id(18))
        self.assertEqual(whole["_floatingips"][:1], sent["_floatingips"])
        self.assertEqual(desired_of(whole), desired_of(sent))
        self.assertRaises(PayloadError, desired_of, whole | {"distributed": True})

    def test_the_server_reads_which_routers_an_agent_takes(self):
        chance, ids = random.Random(0), [payloads.new_id() for _ in range(4)]
        for _ in range(200):
            some = (
                set(chance.sample(each, chance.randint(0, 3)))
                for each in (list(Kind), ids, ids)
            )
            chosen = choice.Choice(*some, in_doubt=False)
            for each in ids:
                is_left = choice.is_left(chosen.for_server([]), each, Kind.HA)
                self.assertEqual(chosen.takes(each, Kind.HA, bool), not is_left)
