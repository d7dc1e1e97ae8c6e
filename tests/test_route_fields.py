"""Which fields Neutron's controller gives out of a route, on each release."""

import copy
from unittest import mock

import fixtures
import testtools
import webob
from neutron.api.v2 import base
from neutron_lib.api import attributes

from l3_route_agent.server.routes import api_definition, plugin

ROUTE = {"id": "r1", "project_id": "p1", "status": "ACTIVE"}


class FieldsTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        for name in ("neutron.api.v2.base.policy", "neutron_lib.rpc.get_notifier"):
            self.useFixture(fixtures.MockPatch(name))
        self.patch(plugin.reading, "show", lambda *_: dict(ROUTE))
        collection = api_definition.COLLECTION_NAME
        self.controller = base.Controller(
            # Its constructor would hook into a server.
            object.__new__(plugin.RouterRoutesPlugin),
            collection,
            api_definition.RESOURCE_NAME,
            copy.deepcopy(api_definition.RESOURCE_ATTRIBUTE_MAP[collection]),
        )

    def shown(self, query=""):
        request = webob.Request.blank(f"/?{query}")
        request.context = mock.Mock()
        return self.controller.show(request, "r1")[api_definition.RESOURCE_NAME]

    def check_fields(self):
        whole = ROUTE | {"tenant_id": "p1"}
        self.assertEqual(whole, self.shown())
        for name, value in whole.items():
            self.assertEqual({name: value}, self.shown(f"fields={name}"))

    def test_in_a_workers_first_request(self):
        self.check_fields()

    def test_after_other_requests(self):
        # Neutron does this to the attribute map as it lists, creates or updates.
        attributes.populate_project_info(self.controller.attr_info)
        self.check_fields()
