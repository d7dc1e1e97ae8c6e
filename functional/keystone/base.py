"""The stack, the users and the router that these tests share."""

import functools

import testtools

from functional.keystone import identity
from functional.keystone.stack import KeystoneCloud, KeystoneStack
from functional.sandbox.waiting import map_at_once
from functional.stack.route_api import Caller, unused_prefix


class Bearer(Caller):
    """A caller who shows a token, and claims nothing."""

    def __init__(self, token):
        self._identity = {"X-Auth-Token": token}


@functools.cache
def caller(login):
    return Bearer(login.session().get_token())


class Deployment:
    """`router` is the member's, with a VM on each of two networks."""

    def __init__(self):
        self.stack = stack = KeystoneStack().start()
        self.cloud = cloud = KeystoneCloud(stack)
        self.other_project = stack.identity.project("orchard")
        self.admin = identity.ADMIN
        self.member = stack.identity.user("member", stack.project, "member")
        self.reader = stack.identity.user("reader", stack.project, "reader")
        self.stranger = stack.identity.user("stranger", self.other_project, "member")
        near = cloud.network("near", "10.0.1.0/24")
        far = cloud.network("far", "10.0.2.0/24")
        self.router = cloud.router("edge", near, far)
        self.client, self.firewall = cloud.vm("client", near), cloud.vm("firewall", far)


@functools.cache
def deployment():
    return Deployment()


class KeystoneTestCase(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.site = deployment()
        self.admin = caller(self.site.admin)
        self.member = caller(self.site.member)
        self.addCleanup(self._delete_routes)

    def values(self, **values):
        return {
            "router_id": self.site.router.id,
            "destination": unused_prefix(),
            "nexthop_port_id": self.site.firewall.port.id,
        } | values

    def route(self):
        return self.member.create(**self.values())

    def route_of(self, project):
        """On a new router of that project."""
        api = self.site.cloud.api
        router = api.create_router(project_id=project.id)
        self.addCleanup(api.delete_router, router.id)
        return self.admin.create(
            router_id=router.id, destination=unused_prefix(), nexthop="10.9.9.9"
        )

    def _delete_routes(self):
        if routes := self.admin.list():
            map_at_once(self.admin.delete, routes)
