"""The `router_gateways` plugin, and the example of docs/several-gateways.md."""

import uuid

from functional.sandbox import client, command, config, probes
from functional.sandbox.cloud import PROJECT
from functional.sandbox.flows import used_by_new_flows
from functional.sandbox.waiting import wait_until
from functional.stack import plugins, route_api
from functional.stack.deployment import INTERNET
from functional.stack.route_api import ADMIN, NOBODY, OWNER

FAR = INTERNET[4]


class GatewaysTest(route_api.RouteApiTestCase):
    def setUp(self):
        plugins.enable(config.ROUTE_PLUGIN, config.GATEWAY_PLUGIN)
        super().setUp()

    def act(self, action, *gateways, by=OWNER):
        entries = [{"network_id": e.id} if hasattr(e, "id") else e for e in gateways]
        path = f"routers/{self.router.id}/{action}_external_gateways"
        return by.send("PUT", path, {"router": {"external_gateways": entries}})

    def shown(self):
        return OWNER.get(f"routers/{self.router.id}")["router"]

    def addresses(self):
        return [
            next(
                f["ip_address"]
                for f in each["external_fixed_ips"]
                if "." in f["ip_address"]
            )
            for each in self.shown()["external_gateways"]
        ]

    def assertOn(self, response, *networks):
        self.assertEqual(200, response.status_code, response.text)
        router = response.json()["router"]
        found = [each["network_id"] for each in router["external_gateways"]]
        self.assertEqual([each.id for each in networks], found)
        first = (router["external_gateway_info"] or {}).get("network_id")
        self.assertEqual(found[:1], [first] if first else [])
        ports = self.api.ports(
            device_id=self.router.id, device_owner="network:router_gateway"
        )
        self.assertEqual(len(found), len(list(ports)))


class ProvidersTest(GatewaysTest):
    customises_agent = True

    def test_the_worked_example_and_a_node_without_the_extension(self):
        self.deployment.agent_is_customised = True
        self.agent_settings["idle_seconds"] = 1
        quick = {"l3_route_agent": {"ecmp_idle_timer": 1}}
        self.stack.restart_and_sync(overrides=quick)
        (a, first), (b, second) = map(
            self.deployment.external_network, ("provider-a", "provider-b")
        )
        inside = self.cloud.network("own", *self.deployment.tenant_cidrs())
        self.router = self.cloud.router("edge", inside, gateway=a)
        self.addCleanup(self.api.update_router, self.router.id, is_admin_state_up=False)
        self.routers.append(self.router)
        web, plain = self.cloud.vm("web", inside), self.cloud.vm("plain", inside)
        client.follow("several-gateways", "Two providers")
        (floating_ip,) = self.api.ips(port_id=web.port.id)
        floating, own = floating_ip.floating_ip_address, self.addresses()
        self.cloud.wait_for_status(floating_ip, "ACTIVE")
        self.assertReaches(plain, first, at=FAR, as_source=own[0])
        self.assertReaches(web, second, at=FAR, as_source=floating)
        self.assertReaches(second, web, at=floating, source=FAR)
        self.assertRefused(self.act("remove", b), 409, "floating IPs")

        first.run("ip", "link", "set", "eth0", "down")
        self.assertReaches(plain, second, at=FAR, as_source=own[1])
        first.run("ip", "link", "set", "eth0", "up")
        with probes.TcpSession(plain, second, FAR) as session:
            client.follow("several-gateways", "Share the load")
            both = first, second
            wait_until(
                lambda: used_by_new_flows(plain, both, FAR) == {*both}, "both providers"
            )
            self.assertOn(self.act("update", b, a), b, a)
            self.settle(self.router)
            self.assertOn(self.act("update", a, b), a, b)
            self.settle(self.router)
            self.assertEqual((True, own), (session.alive(), self.addresses()))

        (agent,) = self.api.agents(binary="neutron-l3-agent")
        self.stack.restart_and_sync(extensions=())
        self.cloud.wait_for_status(floating_ip, "DOWN")
        self.assertReaches(web, first, at=FAR, as_source=own[0])
        release = command.attempt("release", self.router.id)
        self.assertEqual(1, release.returncode)
        self.assertIn(f"{b.id} --fixed-ip=ip-address=", release.stderr)
        hosting = f"agents/{agent.id}/l3-routers"
        ADMIN.send("DELETE", f"{hosting}/{self.router.id}").raise_for_status()
        self.assertRefused(
            ADMIN.send("POST", hosting, {"router_id": self.router.id}), 404
        )
        self.api.update_router(self.router.id, description="scheduled at each update")
        edge, self.router = self.router, self.cloud.router("new")
        self.addCleanup(self.api.update_router, self.router.id, is_admin_state_up=False)
        ADMIN.send("DELETE", f"{hosting}/{self.router.id}")
        self.assertOn(self.act("add", a, b), a, b)
        for each in (edge, self.router):
            self.assertEqual([], ADMIN.get(f"routers/{each.id}/l3-agents")["agents"])
        self.assertOn(self.act("update"))
        self.router = edge

        self.stack.restart_and_sync(overrides=quick)
        self.cloud.wait_for_status(floating_ip, "ACTIVE")
        self.assertReaches(web, second, at=FAR, as_source=floating)


class ApiTest(GatewaysTest):
    def test_what_is_refused_changes_nothing(self):
        cidrs = self.deployment.external_cidrs
        a, b, c = (self.cloud.network(n, cidrs()[0], external=True) for n in "abc")
        clash = self.cloud.network("clash", a.subnet().cidr, external=True)
        private = self.cloud.network("private", cidrs()[0])
        self.router = self.idle_router(is_admin_state_up=False)
        self.assertRefused(self.act("add", a, b, clash), 400, "overlaps")
        self.assertOn(self.act("add"))
        self.assertOn(self.act("add", a, b, b), a, b, b)
        before = self.addresses()
        chosen = {
            "network_id": c.id,
            "external_fixed_ips": [{"subnet_id": c.subnet().id}],
        }
        for code, words, response in (
            (400, "not an external", self.act("add", c, private)),
            (404, "could not be found", self.act("add", {"network_id": NOBODY})),
            (400, "at most 8", self.act("add", *[c] * 6)),
            (400, "network_id", self.act("update", {})),
            (400, "give an address", self.act("remove", b)),
            (400, "0 gateways", self.act("remove", c)),
            (403, "policy", self.act("add", chosen)),
            (
                403,
                "policy",
                self.act("update", {"network_id": a.id, "enable_snat": False}),
            ),
            (
                400,
                "one setting",
                self.act("add", chosen | {"enable_snat": False}, by=ADMIN),
            ),
            (
                404,
                "could not be found",
                self.act("add", c, by=route_api.Caller("other", "member")),
            ),
            (400, "BFD is not supported", self.update(enable_default_route_bfd=True)),
            (400, "distributed", self.update(distributed=True)),
            (
                400,
                "has several",
                self.update(external_gateway_info={"network_id": b.id}),
            ),
            (
                404,
                "policy",
                self.act("update", {"network_id": b.id, "qos_policy_id": NOBODY}),
            ),
        ):
            self.assertRefused(response, code, words)
        with_bfd = {"router": {"enable_default_route_bfd": True}}
        self.assertRefused(ADMIN.send("POST", "routers", with_bfd), 400, "BFD is not")
        self.assertEqual(before, self.addresses())

        self.cloud.set_routes(self.router, ("172.16.0.0/16", b.subnet().gateway_ip))
        self.assertRefused(self.act("update", a), 409, "required by one or more routes")
        self.assertRefused(self.update(external_gateway_info={}), 409, "routes")
        self.cloud.set_routes(self.router)
        client.run(
            "router",
            "remove",
            "gateway",
            self.router.id,
            b.id,
            f"--fixed-ip=ip-address={before[1]}",
        )
        self.assertOn(self.act("remove", a), b)
        self.assertEqual(before[2:], self.addresses())
        self.assertOn(
            self.act("update", chosen | {"enable_snat": False}, b, by=ADMIN), c, b
        )
        self.assertOn(self.act("update", b, c), b, c)
        self.assertIs(False, self.shown()["external_gateway_info"]["enable_snat"])
        self.assertRefused(self.act("add", a), 403, "enable_snat")
        self.assertOn(self.act("update", a), a)
        self.assertIs(True, self.shown()["external_gateway_info"]["enable_snat"])
        self.assertOn(self.act("add", b), a, b)
        self.cloud.set_routes(self.router, ("172.16.0.0/16", b.subnet().gateway_ip))
        self.assertOn(self.update(external_gateway_info={}, routes=[]))
        self.assertOn(self.act("add", a, c), a, c)

        self.router = self.idle_router(PROJECT, is_distributed=True)
        self.assertOn(self.act("add", a), a)
        self.assertRefused(self.act("add", b), 400, "distributed")

    def test_changes_to_a_network_heed_a_gateway_that_is_not_first(self):
        (first, _), (second, later) = (self.deployment.external_cidrs() for _ in "ab")
        a = self.cloud.network("a", first, external=True)
        b = self.cloud.network("b", second, external=True)
        # A grant can name only a project whose id is a UUID.
        project, stranger, third = (uuid.uuid4().hex for _ in range(3))
        self.router = self.idle_router(project, is_admin_state_up=False)
        self.assertOn(self.act("add", a, b, by=ADMIN), a, b)
        self.cloud.subnet(b, later)
        gateways = ADMIN.get(f"routers/{self.router.id}")["router"]["external_gateways"]
        self.assertEqual([1, 2], [len(e["external_fixed_ips"]) for e in gateways])

        (everyone,) = self.api.rbac_policies(object_id=b.id)
        own, other = (
            self.api.create_rbac_policy(
                project_id=PROJECT,
                object_type="network",
                object_id=b.id,
                action="access_as_external",
                target_project_id=each,
            )
            for each in (project, stranger)
        )
        self.api.delete_rbac_policy(everyone)
        path, moved = f"rbac-policies/{own.id}", {"target_tenant": third}
        self.assertRefused(ADMIN.send("DELETE", path), 409, "has a gateway")
        self.assertRefused(ADMIN.send("PUT", path, {"rbac_policy": moved}), 409)
        self.assertOn(self.act("remove", b, by=ADMIN), a)
        self.api.delete_rbac_policy(own)
        self.api.delete_rbac_policy(other)

    def update(self, **values):
        return ADMIN.send("PUT", f"routers/{self.router.id}", {"router": values})
