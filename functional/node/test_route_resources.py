"""Routes with ids: distances, weights, owners and statuses, with real flows."""

import collections
import contextlib
import re
import shutil
from unittest import mock

from functional import convergence
from functional.node import agent, appliances, kernel_state
from functional.sandbox import command
from functional.sandbox.crashes import kill, revive
from functional.sandbox.waiting import wait_until
from l3_route_agent.dataplane import entrypoints
from tests import payloads


class ResourcesTest(appliances.AppliancesTest):
    with_route_plugin = True

    def route(self, nexthop, prefix=None, **fields):
        address = nexthop and self.address_of(nexthop)
        return payloads.resource(prefix or self.prefix, address, **fields)

    def set_resources(self, *resources):
        self.router["router_routes"] = list(resources)
        self.agent.update(self.router, wire=False)

    def assertReported(self, route, status, reason=""):
        def believed():
            return self.server.route_statuses.get(route["id"], {})

        wait_until(
            lambda: (
                believed().get("status") == status
                and reason in believed()["status_reason"]
            ),
            lambda: f"{status} {reason!r}, not {believed()}",
        )

    def kernel_routes(self, prefix=None):
        lines = kernel_state.routes(self.namespace)
        return [line for line in lines if (prefix or self.prefix) in line]

    def leak_detector(self):
        """A host that gets whatever takes the default route."""
        outside = self.upstream()
        outside.add_address(self.service, "lo")
        self.assertReaches(self.client, outside, at=self.service, protocols=["udp"])
        return outside


class BackupTest(ResourcesTest):
    def test_a_backup_takes_over_survives_a_restart_and_hands_back(self):
        first, second, _ = self.appliances
        primary, backup = self.route(first, distance=5), self.route(second, distance=9)
        self.set_resources(
            primary,
            backup,
            self.route(first, self.other_prefix),
            self.route(second, self.other_prefix, distance=2),
        )
        self.assertReported(primary, "ACTIVE", "the nexthop answers")
        self.assertReported(backup, "STANDBY", "lower distance")
        flows = self.flows(count=8)
        self.spread_over(flows, first)

        with mock.patch.object(
            entrypoints, "write_groups", wraps=entrypoints.write_groups
        ) as writes:
            kill(first)
            self.spread_over(flows, second)
            self.assertReaches(self.client, second, at=self.other_service)
        self.assertEqual(
            [1] if self.settings.get("use_groups", True) else [],
            [len(call.args[1]) for call in writes.call_args_list],
        )
        self.assertReported(primary, "NEXTHOP_DOWN", "no answer")
        self.assertReported(backup, "ACTIVE")
        self.assertEqual(0, self.agent.services.repairs)

        calls = len(self.plugin.calls)
        with self.assertWritesNothing(self.router):
            self.restart()
            wait_until(lambda: len(self.log_lines("is down")) == 2, "a second verdict")
            self.assertState(first, "nexthop down")
        self.assertEqual([], self.plugin.calls[calls:])

        revive(first)
        self.assertReported(primary, "ACTIVE")
        self.assertEqual({first}, set(self.flows(count=8).survey()))
        self.assertEqual({second}, set(flows.survey()))
        self.assertReported(backup, "STANDBY", "lower distance")


class BackupV6Test(BackupTest):
    version = 6


class BackupWithoutGroupsV6Test(BackupV6Test):
    options = (("resilient_ecmp", False),)

    def setUp(self):
        super().setUp()
        self.settings["use_groups"] = False


class WeightTest(ResourcesTest):
    def test_flows_follow_the_weights_and_stay_when_another_leg_dies(self):
        first, second, third = self.appliances
        routes = [
            self.route(host, weight=weight)
            for host, weight in zip(self.appliances, (6, 1, 1), strict=True)
        ]
        self.set_resources(*routes)
        row = self.assertState(first, "active", "the nexthop answers")
        self.assertEqual(
            [routes[0]["id"], 1, 6, 0.75],
            [row[key] for key in ("ID", "Distance", "Weight", "Share")],
        )
        flows = self.flows(count=128)
        before = self.spread_over(flows, *self.appliances)
        self.assertGreater(collections.Counter(before)[first], 64)
        kill(second)
        self.assertStay(before, self.spread_over(flows, first, third), but_for=second)

        routes[0]["weight"] = 2
        # The record tells of the dead leg a moment after the kernel has lost it.
        wait_until(
            lambda: (
                "has other weights" in "".join(convergence.differences(self.router))
            ),
            "the weight to count as a difference",
        )


class WithoutProbesTest(ResourcesTest):
    options = (("nexthop_dead_after", 0), ("resilient_ecmp", False))

    def test_weights_and_a_backup_for_a_port_that_is_not_wired_or_is_removed(self):
        self.settings["use_groups"] = False
        first, second, _ = self.appliances
        behind = self.vm(3, 11)
        behind.add_address(self.service, "lo")
        primary, heavy = self.route(behind), self.route(first, distance=2, weight=7)
        self.set_resources(primary, heavy, self.route(second, distance=2))
        self.assertReported(primary, "PENDING", "no port of the router")
        flows = self.flows(behind, count=128)
        owners = self.spread_over(flows, first, second)
        self.assertGreater(collections.Counter(owners)[first], 85)
        self.assertEqual(0.875, self.assertState(first, "active")["Share"])

        self.router["_interfaces"].append(payloads.port(3, "10.3.0.1/24"))
        self.agent.update(self.router, wire=False)
        self.assertReported(primary, "PENDING", "not wired")
        self.assertEqual(owners, flows.survey())
        self.agent.wire(self.router)
        self.assertReported(primary, "ACTIVE", "not probed")
        self.assertEqual(owners, flows.survey())
        flows = self.flows(behind, count=128)
        self.spread_over(flows, behind)

        self.router["_interfaces"].pop()
        self.agent.update(self.router, wire=False)
        self.spread_over(flows, first, second)
        self.assertReported(heavy, "ACTIVE")


class OwnersTest(ResourcesTest):
    def test_a_route_stays_until_its_last_owner_goes(self):
        first = self.appliances[0]
        one, other, far = (self.route(first, distance=d) for d in (1, 1, 7))
        broken = self.route(first, weight=0)
        self.router["routes"] = self.via(first)
        self.set_resources(one, other, far, broken)
        for route in (one, other):
            self.assertReported(route, "ACTIVE")
        self.assertReported(far, "STANDBY", "an equal route")
        self.assertReported(broken, "REFUSED", "weight 0 is no integer from 1 to 255")
        self.assertEqual(agent.cfg.CONF.host, self.plugin.calls[0][0])
        with self.assertWritesNothing(self.router):
            self.set_resources(other, far)
            self.set_routes([])
            self.set_resources(far)
        self.assertReported(far, "ACTIVE")
        self.assertReaches(self.client, first, at=self.service)
        self.set_resources()
        self.assertEqual([], self.kernel_routes())

    def test_a_route_follows_its_port_and_is_closed_when_that_is_deleted(self):
        first, second, _ = self.appliances
        flows = self.flows(outside := self.leak_detector(), count=4)
        route, never = self.route(first), self.route(None, self.other_prefix)
        stopped = self.route(first, "172.18.0.0/16")
        self.set_resources(route, never, stopped, self.route(None, "0.0.0.0/0"))
        self.spread_over(flows, first)
        route["nexthop"] = self.address_of(second)
        self.agent.update(self.router, wire=False)
        self.spread_over(flows, second)

        for each in (route, stopped):
            each.update(nexthop=None, unresolved_reason="its port is gone")
            self.server.routers[self.router["id"]] = self.router
            if each is route:
                self.agent.update(self.router, wire=False)
            else:
                self.restart()
            self.assertReported(each, "PENDING", "its port is gone")
            (closed,) = self.kernel_routes(each["destination"])
            self.assertIn("unreachable", closed)
        self.assertEqual({None}, set(flows.survey(patience=0.2)))
        self.assertEqual([], self.kernel_routes(self.other_prefix))
        wait_until(lambda: command.table("check") == (0, []), "this agent's record")

        self.set_resources(*self.router["router_routes"][1:])
        self.spread_over(flows, outside)

    def test_statuses_stay_true_through_failures(self):
        first, second, _ = self.appliances
        old, new = self.route(first), self.route(second, self.other_prefix)
        with self.unwritable_records():
            self.check_statuses(old, new)

    @contextlib.contextmanager
    def unwritable_records(self):
        folder = self.agent.services.state.records.folder
        shutil.rmtree(folder)
        folder.touch()
        try:
            yield
        finally:
            folder.unlink()
            folder.mkdir(exist_ok=True)

    def check_statuses(self, old, new):
        self.set_resources(old)
        self.assertReported(old, "ACTIVE")

        with mock.patch.object(entrypoints, "change_routes", side_effect=OSError):
            self.set_resources(old, new)
            self.assertReported(new, "PENDING", "failed to apply")
        self.assertReported(new, "ACTIVE")

        new.update(weight=2, revision_number=1)
        self.agent.update(self.router | {"routes": 7}, wire=False)
        self.assertReported(new, "REFUSED", "last update")
        self.agent.update(self.router, wire=False)
        self.assertReported(new, "ACTIVE")
        self.assertEqual(1, sum(old["id"] in told for _, told in self.plugin.calls))

    def test_release_freezes_the_routes_and_names_them(self):
        first, second, third = self.appliances
        closed = self.route(first, self.other_prefix)
        routes = (
            *(self.route(first), self.route(second, distance=2)),
            *(closed, self.route(third, "0.0.0.0/0")),
        )
        self.set_resources(*routes)
        kill(first)
        self.assertReported(routes[1], "ACTIVE")
        closed["nexthop"] = None
        self.set_resources(*routes)
        self.restart(agent.STOCK)

        status, said = self.release(self.router)
        self.assertEqual(0, status)
        for route in routes:
            self.assertIn(f"nobody maintains the route {route['id']}", said)
        advised = re.findall(r"--route=destination=(\S+),gateway=(\S+)", said)
        in_use = {("0.0.0.0/0", third.address()), (self.prefix, second.address())}
        self.assertEqual(in_use, set(advised))
        self.assertEqual([], self.namespace.ip("nexthop"))
        self.assertReaches(self.client, second, at=self.service)
        self.assertIn("unreachable", self.kernel_routes(self.other_prefix)[0])
        self.assertIn(self.address_of(third), self.kernel_routes("default")[0])
