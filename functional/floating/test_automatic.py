"""Floating IPs that VM ports get by themselves."""

import json

from functional.floating import base
from functional.floating.base import SETTING
from functional.sandbox import config, services
from functional.sandbox.cloud import PROJECT
from functional.sandbox.waiting import map_at_once, side_by_side, wait_until
from functional.stack.route_api import ADMIN, NOBODY, OWNER, Caller

VM = {"device_owner": "compute:nova", "device_id": "server"}
DETACHED = {"device_owner": "", "device_id": ""}


class AutomaticTestCase(base.FloatingTestCase):
    def offered(self, pool=None):
        """It has no router, which few of these tests need."""
        network = self.network()
        self.put("network", network.id, **{SETTING: (pool or self.public).id})
        return network

    def entry(self, port_id, caller=OWNER):
        return caller.get(f"auto-floating-ips/{port_id}")["auto_floating_ip"]

    def assertStatus(self, port_id, status, reason="", caller=OWNER):
        def holds():
            entry = self.entry(port_id, caller)
            return entry["status"] == status and reason in str(entry["status_reason"])

        wait_until(holds, lambda: f"{status}, not {self.entry(port_id, caller)}")

    def address_of(self, port_id):
        (floating_ip,) = self.floating_ips(port_id=port_id)
        return floating_ip

    def assertReleased(self, floating_ip):
        self.assertEqual([], self.floating_ips(id=floating_ip["id"]))

    def await_sweep(self):
        """A port that is made by no request is found only by a sweep."""
        port = self.port(self.offered())
        services.sql(
            "UPDATE ports SET device_owner = 'compute:x' WHERE id = %s", port["id"]
        )
        self.assertStatus(port["id"], "ASSIGNED")


class LifeTest(AutomaticTestCase):
    def test_a_vm_gets_one_and_loses_it_with_its_port(self):
        network = self.network()
        self.own_router(network, gateway=self.public)
        early, plain = self.cloud.vm("early", network), self.port(network)
        commands = ("auto", "floating", "network")
        base.openstack(
            *commands, "set", network.id, "--floating-network", self.public.id
        )
        vm = self.cloud.vm("vm", network)
        floating_ip = self.address_of(vm.port.id)
        self.assertEqual(PROJECT, floating_ip["project_id"])
        self.assertServes(floating_ip, vm)
        self.assertStatus(early.port.id, "ASSIGNED")
        self.assertServes(self.address_of(early.port.id), early)
        self.assertEqual([], self.floating_ips(port_id=plain["id"]))

        self.put("port", plain["id"], **VM)
        attached = self.address_of(plain["id"])
        self.put("port", plain["id"], **DETACHED)
        self.assertReleased(attached)
        self.call("GET", f"auto-floating-ips/{plain['id']}", 404)
        self.delete_port(vm.port.id)
        self.assertReleased(floating_ip)

        kept = self.address_of(early.port.id)
        self.put("network", network.id, **{SETTING: None})
        self.assertEqual([], self.floating_ips(port_id=self.port(network, **VM)["id"]))
        listed, shown = map_at_once(
            lambda words: json.loads(base.openstack(*words, network.id, "-f", "json")),
            [("auto", "floating", "ip", "list", "--network"), (*commands, "show")],
        )
        self.assertEqual(
            [kept["floating_ip_address"]], [row["Floating IP"] for row in listed]
        )
        self.assertIsNone(shown[SETTING])
        base.openstack(*commands, "unset", network.id, "--release")
        self.assertReleased(kept)

    def test_a_users_own_address_or_forward_replaces_it(self):
        network = self.offered()
        self.own_router(network, gateway=self.public)
        vm = self.cloud.vm("vm", network)
        port_id, automatic = vm.port.id, self.address_of(vm.port.id)
        own = self.associate(None)
        self.put(
            "floatingip", own["id"], 400, port_id=port_id, fixed_ip_address="10.9.9.9"
        )
        self.assertServes(automatic, vm)

        self.put("floatingip", own["id"], port_id=port_id)
        self.assertReleased(automatic)
        self.assertServes(own, vm)
        self.assertStatus(port_id, "REPLACED")
        self.put("floatingip", own["id"], port_id=None)
        self.assertStatus(port_id, "ASSIGNED")

        automatic = self.address_of(port_id)
        forward = {
            "protocol": "udp",
            "external_port": 53,
            "internal_port": 53,
            "internal_port_id": port_id,
            "internal_ip_address": vm.address(),
        }
        path = f"floatingips/{own['id']}/port_forwardings"
        bad = forward | {"internal_ip_address": "10.9.9.9"}
        self.call("POST", path, 400, {"port_forwarding": bad})
        self.assertEqual(automatic["id"], self.address_of(port_id)["id"])
        self.call("POST", path, 201, {"port_forwarding": forward})
        self.assertReleased(automatic)
        self.assertStatus(port_id, "REPLACED")

        other = self.port(network, **VM)
        automatic, created = self.address_of(other["id"]), self.associate(other["id"])
        self.assertReleased(automatic)
        forward |= {"internal_port_id": other["id"], "external_port": 54}
        forward["internal_ip_address"] = created["fixed_ip_address"]
        self.call("POST", path, 409, {"port_forwarding": forward})

    def test_what_a_user_has_taken_over_or_removed_stays_so(self):
        network = self.offered()
        ports = [self.port(network, **VM)["id"] for _ in range(5)]
        named, pinned, freed, moved, deleted = map(self.address_of, ports)
        target = self.port(network, **VM)["id"]
        displaced = self.address_of(target)
        self.put("floatingip", named["id"], description="DNS points here")
        self.put("floatingip", pinned["id"], port_id=pinned["port_id"])
        self.put("floatingip", freed["id"], port_id=None)
        self.put("floatingip", moved["id"], port_id=target)
        self.call("DELETE", f"floatingips/{deleted['id']}", 204)
        self.assertReleased(displaced)
        self.await_sweep()
        self.assertEqual(
            ["REPLACED", "REPLACED", "DISABLED", "ASSIGNED", "DISABLED", "REPLACED"],
            [self.entry(each)["status"] for each in (*ports, target)],
        )
        self.put("network", network.id, **{SETTING: None})
        self.await_sweep()
        self.put("network", network.id, **{SETTING: self.public.id})
        self.assertStatus(deleted["port_id"], "DISABLED")
        base.openstack("auto", "floating", "ip", "set", deleted["port_id"], "--enable")
        again = self.address_of(deleted["port_id"])
        self.put("auto_floating_ip", deleted["port_id"], enabled=False)
        self.assertReleased(again)

        for each in (*ports, target):
            self.delete_port(each)
        self.assertEqual(
            ["DNS points here", "", "", ""],
            [self.shown(each)["description"] for each in (named, pinned, freed, moved)],
        )

    def test_it_goes_with_its_fixed_address_and_with_a_port_that_has_no_binding(self):
        network = self.offered()
        port_id = self.port(network, **VM)["id"]
        first = self.address_of(port_id)
        self.put("port", port_id, 400, fixed_ips=[{"ip_address": "10.9.9.9"}])
        self.assertEqual(first, self.address_of(port_id))
        self.put("port", port_id, fixed_ips=[])
        self.assertReleased(first)

        self.put("port", port_id, fixed_ips=[{"subnet_id": network.subnet().id}])
        second = self.address_of(port_id)
        services.sql("DELETE FROM ml2_port_bindings WHERE port_id = %s", port_id)
        self.delete_port(port_id)
        self.assertReleased(second)


class AccessTest(AutomaticTestCase):
    def test_the_default_covers_only_new_networks_that_may_use_it(self):
        owner, default = base.member_of(base.DEFAULTED), self.server.default.id
        new = self.post("network", caller=owner)
        self.assertEqual(
            [default, None, None, None, None],
            [
                new[SETTING],
                owner.get(f"networks/{self.server.older.id}")["network"][SETTING],
                self.post("network", caller=owner, **{SETTING: None})[SETTING],
                self.post("network")[SETTING],
                self.post(
                    "network",
                    caller=ADMIN,
                    **{"project_id": base.DEFAULTED, "router:external": True},
                )[SETTING],
            ],
        )
        opted_out = self.put("network", new["id"], caller=owner, **{SETTING: None})
        self.assertIsNone(opted_out[SETTING])
        self.assertGreater(opted_out["revision_number"], new["revision_number"])
        chosen = self.post("network", caller=owner, **{SETTING: self.public.id})
        self.assertEqual(self.public.id, chosen[SETTING])
        changed = self.put("network", chosen["id"], caller=owner, **{SETTING: default})
        self.assertEqual(default, changed[SETTING])
        self.call("DELETE", f"networks/{chosen['id']}", 204, caller=owner)

    def test_who_may_do_what(self):
        network = self.offered()
        for value, code in (
            (self.server.default.id, 404),
            (NOBODY, 404),
            (self.network().id, 400),
            ("public", 400),
        ):
            self.put("network", network.id, code, **{SETTING: value})
        project, guest = self.share(network)
        reader = Caller(project, "reader")
        self.put("network", network.id, 403, guest, **{SETTING: None})
        port_id = self.port(network, guest, **VM)["id"]
        self.assertEqual(project, self.address_of(port_id)["project_id"])
        self.assertStatus(port_id, "ASSIGNED", caller=reader)
        self.put("auto_floating_ip", port_id, 403, reader, enabled=False)
        stranger = base.member_of("stranger")
        self.put("auto_floating_ip", port_id, 404, stranger, enabled=False)
        self.assertEqual([], stranger.get("auto-floating-ips")["auto_floating_ips"])
        self.call("DELETE", f"auto-floating-ips/{port_id}", 400, caller=ADMIN)
        self.delete_port(port_id, guest)
        self.assertEqual([], self.floating_ips(project_id=project))

    def test_a_vm_boots_without_one_and_gets_it_when_there_is_one(self):
        ranges = [{"start": "198.18.251.10", "end": "198.18.251.10"}]
        small = self.cloud.network(
            "small", "198.18.251.0/24", external=True, allocation_pools=ranges
        )
        on_small = self.offered(small)
        first, second = (self.port(on_small, **VM)["id"] for _ in range(2))
        self.assertStatus(second, "PENDING", "no free IPv4 address")

        shared = self.offered()
        project, guest = self.share(shared)
        self.api.update_quota(project, floating_ips=0)
        over_quota = self.port(shared, guest, **VM)["id"]
        self.assertStatus(over_quota, "PENDING", "quota", guest)

        private = self.network()
        self.put(
            "network", private.id, caller=ADMIN, **{SETTING: self.server.default.id}
        )
        barred = self.port(private, **VM)["id"]
        bare = self.port(shared, fixed_ips=[], **VM)["id"]
        self.assertStatus(bare, "PENDING", "no IPv4 address")

        self.delete_port(first)
        self.api.update_quota(project, floating_ips=1)
        self.put("port", bare, fixed_ips=[{"subnet_id": shared.subnet().id}])
        for port_id in (second, over_quota, bare):
            self.assertStatus(port_id, "ASSIGNED", caller=ADMIN)
        self.assertStatus(barred, "PENDING", "may not use")


class FaultTest(AutomaticTestCase):
    def setUp(self):
        super().setUp()
        self.pool, self.upstream = self.deployment.external_network("pool")
        self.tenant = self.offered(self.pool)

    def assertHeldBy(self, *port_ids):
        def holders():
            found = self.floating_ips(floating_network_id=self.pool.id)
            return sorted(str(each["port_id"]) for each in found)

        wait_until(
            lambda: holders() == sorted(port_ids), lambda: f"others than {holders()}"
        )

    def test_many_requests_at_once(self):
        ports = [self.port(self.tenant)["id"] for _ in range(3)]

        def attach(port_id):
            self.put("port", port_id, **VM)
            self.put("auto_floating_ip", port_id, enabled=True)

        map_at_once(attach, [each for each in ports for _ in range(3)])
        self.assertHeldBy(*ports)
        for each in ports:
            self.put("port", each, **DETACHED)
            side_by_side(
                lambda each=each: OWNER.send("PUT", f"ports/{each}", {"port": VM}),
                lambda each=each: self.delete_port(each),
            )
        self.assertHeldBy()
        self.assertEqual([], list(self.api.ports(network_id=self.pool.id)))

    def test_a_crash_before_the_address_is_stored(self):
        port_id = self.port(self.tenant)["id"]
        self.server.crash(
            lambda: self.put("port", port_id, **VM), "INSERT ON floatingips"
        )
        self.assertHeldBy(port_id)
        # As after any floating IP's creation that is cut short, Neutron removes it.
        expected = {self.address_of(port_id)["id"], "PENDING"}

        def left():
            return {port.device_id for port in self.api.ports(network_id=self.pool.id)}

        wait_until(lambda: left() == expected, lambda: f"{expected}, not {left()}")

    def test_a_crash_before_the_agent_is_told(self):
        self.own_router(self.tenant, gateway=self.pool)
        vm = self.cloud.vm("vm", self.tenant)
        self.put("auto_floating_ip", vm.port.id, enabled=False)
        self.assertReaches(vm, self.upstream)
        self.server.crash(
            lambda: self.put("auto_floating_ip", vm.port.id, enabled=True),
            "UPDATE ON ports",
            "OLD.device_id = 'PENDING' AND NEW.device_id != 'PENDING'",
        )
        self.assertServes(self.address_of(vm.port.id), vm)
        self.assertHeldBy(vm.port.id)

    def test_a_crash_before_the_address_is_released(self):
        port_id = self.port(self.tenant, **VM)["id"]
        floating_ip = self.address_of(port_id)
        self.server.crash(
            lambda: self.delete_port(port_id),
            "DELETE ON ports",
            f"OLD.device_id = '{floating_ip['id']}'",
        )
        self.assertHeldBy()


class SwitchedOffTest(AutomaticTestCase):
    def use(self, *plugins):
        config.write_ini(config.SERVER_FILE, config.server(("router", *plugins)))
        self.server.restart(self.stack.api)

    def test_each_plugin_alone_and_neither(self):
        network = self.offered()
        earlier = self.port(network, **VM)["id"]
        kept, settings = self.address_of(earlier), config.SERVER_FILE.read_text()
        self.server.periodic.kill_group()
        self.addCleanup(self.server.restart, self.stack.api, self.server.periodic)
        self.addCleanup(config.SERVER_FILE.write_text, settings)

        self.use()
        self.assertNotIn(SETTING, OWNER.get(f"networks/{network.id}")["network"])
        self.post("network", 400, **{SETTING: None})
        self.post("router", 400, interfaces=[])
        self.call("GET", "auto-floating-ips", 404)
        port_id = self.port(network, **VM)["id"]
        self.associate(port_id, code=404)
        self.delete_port(earlier)
        # Its address had no router, which Neutron alone logs as an error.
        self._starts[self.stack.api] = self.stack.api.log_size()

        self.use("auto_floating_ips")
        self.server.periodic.start()
        self.assertStatus(port_id, "PENDING", "No router connects")
        self.own_router(network, gateway=self.public)
        self.assertStatus(port_id, "ASSIGNED")
        # Whether its user had taken it over meanwhile is not known.
        self.assertIsNone(self.shown(kept)["port_id"])
