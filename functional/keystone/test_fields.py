"""`?fields=` answers for routes as it does for Neutron's own routers."""

from functional.keystone import base
from functional.stack.route_api import ROUTES

CHOICES = (
    ["id"],
    ["status"],
    ["project_id"],
    ["tenant_id"],
    ["description", "project_id", "tenant_id"],
)


class FieldsTest(base.KeystoneTestCase):
    def test_only_the_fields_asked_for_come_back(self):
        paging = {"limit": 1, "sort_key": "project_id", "sort_dir": "asc"}
        for path, name, item_id in (
            ("routers", "router", self.site.router.id),
            (ROUTES, "router_route", self.route()["id"]),
        ):
            for fields in CHOICES:
                shown = self.member.get(f"{path}/{item_id}", fields=fields)[name]
                self.assertCountEqual(fields, shown, path)
                for query in ({}, paging):
                    (listed,) = self.member.get(path, fields=fields, **query)[
                        f"{name}s"
                    ]
                    self.assertCountEqual(fields, listed, path)
