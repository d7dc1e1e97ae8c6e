"""`openstack router static route`, run by users who log in with a password."""

import json

from functional.keystone import base
from functional.sandbox import config
from functional.sandbox.assertions import ConnectivityAssertions
from functional.sandbox.processes import CommandFailed, run
from functional.sandbox.waiting import side_by_side
from functional.stack.route_api import address_in, ids, unused_prefix


def static_route(login, *arguments, **overrides):
    options = login.arguments(**overrides)
    program = config.PREFIX / "bin/openstack"
    return run(program, *options, "router", "static", "route", *arguments)


def listed(login, *filters):
    return static_route(login, "list", *filters, "-f", "value", "-c", "ID").split()


class ClientTest(ConnectivityAssertions, base.KeystoneTestCase):
    def assertFails(self, words, login, *arguments, **overrides):
        error = self.assertRaises(
            CommandFailed, static_route, login, *arguments, **overrides
        )
        _command, _, output = str(error).partition("\n")
        self.assertIn(words, output)

    def test_a_members_route_becomes_active_and_carries_packets(self):
        site, prefix = self.site, unused_prefix()
        site.firewall.add_address(address_in(prefix), device="lo")
        route = json.loads(
            static_route(
                site.member,
                *("create", site.router.name, "--destination", prefix),
                *("--nexthop-port", site.firewall.port.name, "--wait", "-f", "json"),
            )
        )
        self.assertEqual(
            ("ACTIVE", site.stack.project.id), (route["status"], route["project_id"])
        )
        self.assertTrue(site.stack.programmed_by_extension(site.router.id))
        self.assertReaches(site.client, site.firewall, at=address_in(prefix))

        static_route(site.member, "delete", route["id"])
        self.assertCutOff(site.client, site.firewall, at=address_in(prefix))

    def test_nobody_else_in_the_cloud_changes_it(self):
        site, route = self.site, self.route()
        change = ("set", route["id"], "--weight", 2)
        side_by_side(
            lambda: self.assertEqual([route["id"]], listed(site.reader)),
            lambda: self.assertFails("disallowed by policy", site.reader, *change),
            lambda: self.assertFails("could not be found", site.stranger, *change),
            lambda: self.assertFails("HTTP 401", site.member, *change, password="no"),
        )
        self.assertEqual(1, self.member.show(route)["weight"])

    def test_list_by_project(self):
        site, identity = self.site, self.site.stack.identity
        project = site.stack.project
        domain = identity.api.create_domain(name="abroad")
        namesake = identity.project(project.name, domain_id=domain.id)
        ours = self.route()
        others, abroad = map(self.route_of, (site.other_project, namesake))

        def lists(route, login, *filters):
            return lambda: self.assertEqual(
                ids([route]), listed(login, "--project", *filters)
            )

        side_by_side(
            lists(others, site.admin, site.other_project.name),
            lists(abroad, site.admin, project.name, "--project-domain", domain.name),
            lists(ours, site.member, project.id),
            lambda: self.assertFails(
                "nowhere", site.admin, "list", "--project=nowhere"
            ),
        )
