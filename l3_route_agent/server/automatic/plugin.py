"""The service plugin that neutron-server loads as ``auto_floating_ips``."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from neutron.api import extensions as neutron_extensions
from neutron.db import models_v2
from neutron_lib import exceptions
from neutron_lib.db import api as db_api
from neutron_lib.db import utils as db_utils
from neutron_lib.services import base
from oslo_utils import uuidutils

from l3_route_agent.server import compat, sweeps
from l3_route_agent.server.automatic import (
    api_definition,
    claims,
    extensions,
    hooks,
    networks,
    reconciler,
    rules,
)

PRIVATE_NAMES = (
    compat.ASSOCIATE,
    compat.DISASSOCIATE,
    compat.NOTIFY_OF_FLOATING_IP,
    compat.REFUSE_FIXED_IP_CHANGE,
    compat.REFUSE_PORT_WITH_FLOATING_IP,
)
# The filters that the database can apply.
_COLUMNS = {
    "id": claims.ports.c.id,
    "project_id": claims.ports.c.project_id,
    "tenant_id": claims.ports.c.project_id,
    "network_id": claims.ports.c.network_id,
    "device_id": claims.ports.c.device_id,
}

Entry = dict[str, Any]


class NotOffered(exceptions.NotFound):
    message = "There is no such VM port on a network with automatic floating IPs."


class AutoFloatingIpsPlugin(base.ServicePluginBase):
    """Neutron finds these methods, and passes their arguments, by name."""

    supported_extension_aliases = (api_definition.ALIAS,)
    __filter_validation_support = True

    def __init__(self) -> None:
        super().__init__()
        _install()
        self.add_worker(sweeps.periodic(reconciler.sweep, sweeps.remind_agents))

    @classmethod
    def get_plugin_type(cls) -> str:
        return api_definition.ALIAS

    def get_plugin_description(self) -> str:
        return api_definition.DESCRIPTION

    def get_auto_floating_ips(
        self,
        context: Any,
        filters: Mapping[str, Sequence[object]] | None = None,
        fields: Sequence[str] | None = None,
    ) -> list[Entry]:
        wanted = filters or {}
        conditions = [_COLUMNS[n].in_(wanted[n]) for n in wanted.keys() & _COLUMNS]
        if db_utils.model_query_scope_is_project(context, models_v2.Port):
            conditions.append(claims.ports.c.project_id == context.project_id)
        others = wanted.keys() & {
            "enabled",
            "floatingip_id",
            "floating_ip_address",
            "status",
        }
        queries = (
            each.where(claims.IS_VM, *conditions)
            for each in (claims.CLAIMED, claims.UNCLAIMED)
        )
        found = map(_entry, sweeps.rows(context, *queries))
        return [
            db_utils.resource_fields(entry, fields)
            for entry in found
            if all(entry[n] in wanted[n] for n in others)
        ]

    def get_auto_floating_ip(
        self, context: Any, id: str, fields: Sequence[str] | None = None
    ) -> Entry:
        if uuidutils.is_uuid_like(id):
            for entry in self.get_auto_floating_ips(context, {"id": [id]}, fields):
                return entry
        raise NotOffered

    def update_auto_floating_ip(
        self, context: Any, id: str, auto_floating_ip: Entry
    ) -> Entry:
        entry = self.get_auto_floating_ip(context, id)
        request = auto_floating_ip[api_definition.RESOURCE_NAME]
        if "enabled" in request:
            _set_enabled(sweeps.admin_for(context), entry["id"], request["enabled"])
            reconciler.after_request(context, entry["id"])
        # With its address, the entry of a network that has opted out is gone.
        gone = {
            "floatingip_id": None,
            "floating_ip_address": None,
            "status": "DISABLED",
        }
        now = self.get_auto_floating_ips(context, {"id": [entry["id"]]})
        return now[0] if now else entry | request | gone

    def create_auto_floating_ip(self, context: Any, **_request: Any) -> NoReturn:
        cause = "entries come and go with VM ports; set `enabled` instead"
        raise exceptions.BadRequest(resource=api_definition.RESOURCE_NAME, msg=cause)

    def delete_auto_floating_ip(self, context: Any, id: str) -> NoReturn:
        self.create_auto_floating_ip(context)


@db_api.retry_if_session_inactive()
def _set_enabled(context: Any, port_id: str, enabled: bool) -> None:
    with db_api.CONTEXT_WRITER.using(context) as session:
        claims.advance(context, port_id)
        claims.change(session, port_id, enabled=enabled)


def _entry(row: Any) -> Entry:
    facts = claims.facts(row)
    status, reason = rules.status(facts, row.reason)
    has_address = status == "ASSIGNED"
    return {
        "id": row.port_id,
        "project_id": row.project_id,
        "tenant_id": row.project_id,
        "network_id": row.network_id,
        "device_id": row.device_id,
        "enabled": (facts.claim or rules.Claim()).enabled,
        "floatingip_id": row.floatingip_id if has_address else None,
        "floating_ip_address": row.floating_ip_address if has_address else None,
        "status": status,
        "status_reason": reason,
    }


@functools.cache
def _install() -> None:
    """Cached, because Neutron may make a plugin twice."""
    compat.require(api_definition.PLUGIN, *PRIVATE_NAMES)
    neutron_extensions.append_api_extensions_path(list(extensions.__path__))
    networks.install()
    hooks.install()
