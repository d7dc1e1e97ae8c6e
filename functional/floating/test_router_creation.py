"""A router that is created together with its interfaces."""

import json
import uuid

from functional.floating import base
from functional.sandbox import services
from functional.sandbox.cloud import PROJECT
from functional.sandbox.waiting import wait_until
from functional.stack.route_api import NOBODY, Caller


class RouterCreationTest(base.FloatingTestCase):
    def setUp(self):
        super().setUp()
        self.name = uuid.uuid4().hex
        self.a, self.b = self.network(), self.network()
        gateway = {"ip_address": self.b.subnet().gateway_ip}
        self.given = self.port(self.b, fixed_ips=[gateway], device_owner="mine")
        self.good = [{"port_id": self.given["id"]}, {"subnet_id": self.a.subnet().id}]
        self.vm = self.cloud.vm("vm", self.a)
        self.floating_ip = self.associate(self.vm.port.id)

    def create(self, interfaces, code=201, **more):
        more |= {"external_gateway_info": {"network_id": self.public.id}}
        return self.post("router", code, name=self.name, interfaces=interfaces, **more)

    def assertNone(self):
        self.assertEqual([], list(self.api.routers(name=self.name)))
        self.assertEqual(
            {(self.given["id"], "mine", ""), (self.vm.port.id, "compute:sandbox", "")},
            {
                (port.id, port.device_owner, port.device_id)
                for port in self.api.ports(network_id=[self.a.id, self.b.id])
            },
        )
        self.assertWaits(self.floating_ip)

    def test_none_and_then_all(self):
        overlapping = self.cloud.network("overlapping", self.a.subnet().cidr)
        for last, code in (
            ({"port_id": self.port(overlapping)["id"]}, 400),
            ({"subnet_id": NOBODY}, 404),
            ({"port_id": self.vm.port.id, "subnet_id": NOBODY}, 400),
            ({"subnet_id": "front"}, 400),
            (self.good[0], 400),
        ):
            self.create([*self.good, last], code)
            self.assertNone()
        many = [{"subnet_id": str(uuid.uuid4())} for _ in range(33)]
        self.assertIn("at most 32", self.create(many, 400)["message"])
        self.create(self.good, 404, caller=base.member_of("stranger"))
        self.create(self.good, 403, caller=Caller(PROJECT, "reader"))
        self.assertNone()

        created = json.loads(
            base.openstack(
                *("router", "create", "with", "interfaces", self.name, "-f", "json"),
                *("--subnet", self.a.subnet().id, "--port", self.given["id"]),
                *("--external-gateway", self.public.id),
            )
        )
        self.assertTrue(created["admin_state_up"])
        self.assertServes(self.floating_ip, self.vm)
        self.assertReaches(self.vm, self.cloud.vm("other", self.b))

    def test_a_crash_leaves_none(self):
        self.server.crash(
            lambda: self.create(self.good),
            "INSERT ON routerports",
            f"NEW.port_id = '{self.given['id']}'",
        )
        (left,) = self.api.routers(name=self.name)
        self.assertFalse(left.is_admin_state_up)
        self.assertWaits(self.floating_ip)
        self.put("router", left.id, 409, admin_state_up=True)
        late = {"subnet_id": self.network().subnet().id}
        self.call("PUT", f"routers/{left.id}/add_router_interface", 409, late)
        services.sql(
            "UPDATE unfinished_routers SET created_at = created_at - INTERVAL 5 MINUTE"
        )
        wait_until(lambda: not list(self.api.routers(name=self.name)), "a sweep")
        self.assertNone()
