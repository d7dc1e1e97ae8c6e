"""The ``router_route`` quota: how many routes a project may have.

Neutron's API charges each creation to the quota that is named as the resource is.
Neutron 29 has one of that name already, which counts nothing: it only caps the
length of a router's ``routes`` attribute, and goes on doing so.
"""

from typing import Any

from neutron import quota
from neutron.db.quota import api as quota_api
from neutron.quota import resource, resource_registry
from neutron_lib.db import api as db_api
from oslo_config import cfg

from l3_route_agent.server.routes.api_definition import RESOURCE_NAME
from l3_route_agent.server.routes.models import StaticRoute

_OPTION = cfg.IntOpt(
    f"quota_{RESOURCE_NAME}",
    default=30,
    help="The most router routes that a project may have. Negative is unlimited.",
)


def register() -> None:
    if _OPTION.name not in cfg.CONF.QUOTAS:
        cfg.CONF.register_opt(_OPTION, "QUOTAS")
    if not resource_registry.is_tracked(RESOURCE_NAME):
        # Left to find a counter by itself, Neutron 29 may take the one that gives 0.
        counted = resource.CountableResource(RESOURCE_NAME, _count, _OPTION.name)
        resource_registry.register_resource(counted)
    elif resource_registry.get_resource(RESOURCE_NAME) is None:
        resource_registry.register_resource_by_name(RESOURCE_NAME)


def check(context: Any, project_id: str, more: int) -> None:
    quota.QUOTAS.quota_limit_check(context, project_id, **{RESOURCE_NAME: more})


def recount(context: Any, project_id: str) -> None:
    """DbQuotaDriver caches the usage, and notices only what the ORM deletes."""
    quota_api.set_resources_quota_usage_dirty(context, RESOURCE_NAME, project_id)


def _count(context: Any, _collection: str, project_id: str) -> int:
    with db_api.CONTEXT_READER.using(context) as session:
        return int(session.query(StaticRoute).filter_by(project_id=project_id).count())
