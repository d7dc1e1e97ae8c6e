"""Sends floating IPs back to waiting, for a request that says that it may.

They stop before their path goes. So a server that dies in between leaves them waiting
with a path, and a sweep starts them again.
"""

import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import sqlalchemy as sa
from neutron import policy
from neutron.db.models import port_forwarding
from neutron.objects import router as router_objects
from neutron_lib import constants
from neutron_lib.api import converters
from neutron_lib.db import api as db_api
from neutron_lib.exceptions import l3 as l3_exceptions
from oslo_log import log

from l3_route_agent.server import compat, paths, policies
from l3_route_agent.server.deferred import waiting
from l3_route_agent.server.deferred.api_definition import SUSPEND
from l3_route_agent.server.deferred.waiting import fixed_ips, floating_ips

LOG = log.getLogger(__name__)


@dataclasses.dataclass
class _Consent:
    """``caller`` is the context whose rights decide. Neutron's checks are elevated."""

    caller: Any
    is_deleting_router: bool = False
    suspended: set[str] = dataclasses.field(default_factory=set)


class _StillUsed(Exception):
    """Rolls a suspension back."""


_consent: contextvars.ContextVar[_Consent | None] = contextvars.ContextVar(
    "consent", default=None
)


def install() -> None:
    compat.REMOVE_INTERFACE.wrap(_remove_interface)
    compat.UPDATE_ROUTER.wrap(_update_router)
    compat.DELETE_ROUTER.wrap(_delete_router)
    compat.CONFIRM_INTERFACE_UNUSED.wrap(_confirm_interface_unused)
    compat.FIND_USERS_OF_INTERFACE.wrap(_find_users_of_interface)
    compat.GATEWAY_IS_USED.wrap(_gateway_is_used)


@contextlib.contextmanager
def _consenting(
    context: Any, consents: bool, is_deleting_router: bool = False
) -> Iterator[None]:
    consent = _Consent(context, is_deleting_router)
    token = _consent.set(consent if consents else None)
    try:
        yield
    finally:
        _consent.reset(token)
        if consent.suspended:
            # The removal may have failed, or another router may have a path.
            waiting.review(context, floating_ips.c.id.in_(consent.suspended))


def _remove_interface(
    stock: Callable[..., Any], context: Any, router_id: str, interface_info: Any = None
) -> Any:
    asked = isinstance(interface_info, dict) and interface_info.get(SUSPEND, False)
    with _consenting(context, converters.convert_to_boolean(asked)):
        return stock(context, router_id, interface_info)


def _update_router(
    stock: Callable[..., Any], context: Any, id: str, router: Any
) -> Any:
    with _consenting(context, router["router"].get(SUSPEND, False)):
        return stock(context, id, router)


def _delete_router(stock: Callable[..., Any], context: Any, id: str) -> Any:
    """Neutron first sees that no interface is left, so no traffic is cut off."""
    with _consenting(context.elevated(), True, is_deleting_router=True):
        return stock(context, id)


def _confirm_interface_unused(
    stock: Callable[..., Any], context: Any, router_id: str, subnet: Any
) -> None:
    if (consent := _consent.get()) is None:
        stock(context, router_id, subnet)
        return
    # One transaction, so that no agent sees a suspension that is then refused.
    with db_api.CONTEXT_WRITER.using(context):
        _suspend(context, consent, router_id, fixed_ips.c.subnet_id == subnet["id"])
        if _is_still_used(context, router_id, subnet["id"]):
            raise l3_exceptions.RouterInterfaceInUseByFloatingIP(
                router_id=router_id, subnet_id=subnet["id"]
            )
        stock(context, router_id, subnet)


def _find_users_of_interface(stock: Callable[..., Any], *arguments: Any) -> None:
    """Before Neutron 29 it has a session of its own, which sees no suspension."""
    if _consent.get() is None:
        stock(*arguments)


def _is_still_used(context: Any, router_id: str, subnet_id: str) -> bool:
    forwards = port_forwarding.PortForwarding.__table__
    forwarded = floating_ips.join(forwards).join(
        fixed_ips,
        (fixed_ips.c.port_id == forwards.c.internal_neutron_port_id)
        & (fixed_ips.c.ip_address == forwards.c.internal_ip_address),
    )
    query = sa.select(floating_ips.c.id).where(
        floating_ips.c.router_id == router_id, fixed_ips.c.subnet_id == subnet_id
    )
    return any(
        context.session.scalar(query.select_from(each).limit(1))
        for each in (waiting.ASSOCIATIONS, forwarded)
    )


def _gateway_is_used(stock: Callable[..., Any], context: Any, router_id: str) -> bool:
    if (consent := _consent.get()) is None:
        return bool(stock(context, router_id))
    try:
        with db_api.CONTEXT_WRITER.using(context):
            _suspend(context, consent, router_id)
            if stock(context, router_id):
                raise _StillUsed
    except _StillUsed:
        return True
    return False


def _suspend(context: Any, consent: _Consent, router_id: str, *conditions: Any) -> None:
    query = sa.select(floating_ips.c.id).select_from(waiting.ASSOCIATIONS)
    query = query.where(floating_ips.c.router_id == router_id, *conditions)
    if not consent.is_deleting_router:
        # One whose user named a router with no path of its own would never start again.
        ends = fixed_ips.c.subnet_id, floating_ips.c.floating_network_id
        query = query.where(paths.exists(*ends, paths.router_id == router_id))
    ids = list(context.session.scalars(query))
    for each in router_objects.FloatingIP.get_objects(context.elevated(), id=ids):
        target = {"project_id": each.project_id, "tenant_id": each.project_id}
        if policy.check(consent.caller, policies.SUSPEND, target):
            LOG.info(
                "Asked to suspend floating IP %s on router %s",
                *(each.floating_ip_address, router_id),
            )
            each.router_id, each.last_known_router_id = None, router_id
            each.status = constants.FLOATINGIP_STATUS_DOWN
            each.update()
            consent.suspended.add(each.id)
