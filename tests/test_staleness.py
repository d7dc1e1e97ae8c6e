from unittest import mock

import testtools

from l3_route_agent.agent.neutron import staleness
from tests import payloads


def primitive(**fields):
    return {"versioned_object.data": fields}


class StalenessTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.inside = payloads.port(1, "10.1.0.1/24")
        self.gateway = payloads.port(2, "198.18.0.2/24")
        payload = payloads.router(self.inside, gateway=self.gateway)
        self.router = mock.Mock(router_id=payload["id"], accepted=payload)
        self.delays = []
        timers = mock.Mock(call_later=lambda at, call: (self.delays.append(at), call()))
        self.staleness = staleness.Staleness(lambda: [self.router], timers)

    def refetches(self, notice, fields):
        self.router.refetch.reset_mock()
        notice(fields)
        return self.router.refetch.called

    def edit(self, port, **changes):
        subnet = port["subnets"][0] | {"network_id": port["network_id"]} | changes
        return self.refetches(self.staleness.notice_subnet, subnet)

    def test_an_edit_that_no_payload_shows_fetches_nothing(self):
        for port in (self.inside, self.gateway):
            self.assertFalse(self.edit(port, name="renamed"))

    def test_other_edits_fetch_once_and_so_does_their_undoing(self):
        server = primitive(address="192.0.2.53", order=0)
        for change in ({"gateway_ip": None}, {"dns_nameservers": [server]}):
            self.assertTrue(self.edit(self.inside, **change))
            self.assertFalse(self.edit(self.inside, name="renamed", **change))
            self.assertTrue(self.edit(self.inside))
        self.assertEqual({0}, set(self.delays))

    def test_an_external_subnet_that_comes_or_goes_fetches_after_a_while(self):
        self.assertFalse(self.edit(self.inside, id="new", cidr="10.9.0.0/24"))
        self.assertTrue(self.edit(self.gateway, id="new", cidr="198.19.0.0/24"))
        deleted = {"id": self.gateway["subnets"][0]["id"]}
        self.assertTrue(self.refetches(self.staleness.notice_subnet, deleted))
        self.assertNotIn(0, self.delays)

    def test_a_port_that_is_up_again_before_its_fetch_is_applied_fetches_again(self):
        def pushed(up):
            port = self.inside | {
                "device_id": self.router.router_id,
                "device_owner": "network:router_interface",
                "admin_state_up": up,
            }
            return self.refetches(self.staleness.notice_port, port)

        self.assertEqual([False, True, True], [pushed(up) for up in (1, 0, 1)])

    def test_the_network_node_fetches_when_a_vm_changes_hosts(self):
        def pushed(host):
            port = {
                "id": "vm",
                "network_id": self.inside["network_id"],
                "device_owner": "compute:nova",
                "bindings": [primitive(host=host, status="ACTIVE")],
            }
            return self.refetches(self.staleness.notice_port, port)

        hosts = "", "one", "one", "two", ""
        self.assertEqual([False, False, False, True, True], list(map(pushed, hosts)))
        self.router.accepted["_floatingips"].append({"port_id": "vm"})
        self.assertTrue(pushed("one"))
        self.router.hosts_snat = False
        self.assertFalse(pushed("three"))
