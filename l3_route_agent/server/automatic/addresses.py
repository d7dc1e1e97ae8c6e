"""Allocates and releases floating IPs, with the checks and news of Neutron's API."""

import contextlib
import ipaddress
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from neutron import policy, quota
from neutron.db import models_v2
from neutron.quota import resource_registry
from neutron_lib import context as neutron_context
from neutron_lib import exceptions, rpc
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.exceptions import l3 as l3_exceptions
from neutron_lib.plugins import directory
from oslo_db import exception as db_exceptions
from oslo_log import log

from l3_route_agent.server import paths, sweeps
from l3_route_agent.server.automatic import rules
from l3_route_agent.server.deferred import api_definition as deferred

LOG = log.getLogger(__name__)

# In a request of our own. The API refuses it.
IS_AUTOMATIC = "l3_route_agent_is_automatic"
_REFUSALS = (
    exceptions.BadRequest,
    exceptions.Conflict,
    exceptions.InUse,
    exceptions.NotFound,
)


class Unavailable(Exception):
    """Its text tells the port's owner why. ``cause`` is what other ports may share."""

    def __init__(self, reason: str, cause: object = None) -> None:
        super().__init__(reason)
        self.cause = cause


def as_project(context: Any, project_id: str) -> Any:
    """A member's context, so that Neutron applies the network's access rules."""
    return neutron_context.Context(
        project_id=project_id,
        roles=["member", "reader"],
        is_admin=False,
        request_id=context.request_id,
        overwrite=False,
    )


def causes(port: Any) -> list[object]:
    """What may leave this port, and others, without an address."""
    pool, project = port.floating_network_id, port.project_id
    return [(project, pool), project, pool]


def allocate(context: Any, port: Any) -> None:
    """Raises Unavailable, also if another worker or a user was first."""
    pool, project = port.floating_network_id, port.project_id
    access, project_quota, free_addresses = causes(port)
    request = {
        "floating_network_id": pool,
        "project_id": project,
        "tenant_id": project,
        "port_id": port.port_id,
        "fixed_ip_address": _fixed_address(context, port),
        "description": rules.DESCRIPTION,
        IS_AUTOMATIC: True,
    }
    member = as_project(context, project)
    policy.init()
    if not policy.check(member, "create_floatingip", request):
        raise Unavailable("The project's members may not create floating IPs.", access)
    try:
        with _quota_reserved(context, project):
            created = sweeps.router_plugin().create_floatingip(
                member, {"floatingip": request}
            )
    except exceptions.OverQuota:
        reason = "The project's quota of floating IPs is used up."
        raise Unavailable(reason, project_quota) from None
    except (
        exceptions.IpAddressGenerationFailure,
        exceptions.ExternalIpAddressExhausted,
    ):
        reason = f"External network {pool} has no free IPv4 address."
        raise Unavailable(reason, free_addresses) from None
    except exceptions.NetworkNotFound:
        reason = f"The project may not use external network {pool}."
        raise Unavailable(reason, access) from None
    except db_exceptions.DBReferenceError:
        raise Unavailable("The port, or its router, was deleted meanwhile.") from None
    except _REFUSALS as error:
        sweeps.retries.postpone(port.port_id)
        raise Unavailable(str(error)) from None
    LOG.info("Port %s got %s", port.port_id, created["floating_ip_address"])
    _publish(member, "create", created)


def release(context: Any, port: Any) -> None:
    plugin, floating_ip_id = sweeps.router_plugin(), port.floatingip_id
    try:
        floating_ip = plugin.get_floatingip(context, floating_ip_id)
        if port.last_known_router_id and not floating_ip["router_id"]:
            # It has made way for a user's, which may be on another router.
            plugin.notify_router_updated(context, port.last_known_router_id)
        plugin.delete_floatingip(context, floating_ip_id)
    except l3_exceptions.FloatingIPNotFound:
        LOG.debug("Another worker has released floating IP %s", floating_ip_id)
        return
    resource_registry.set_resources_dirty(context)
    LOG.info("Released automatic floating IP %s", floating_ip["floating_ip_address"])
    _publish(as_project(context, floating_ip["project_id"]), "delete", floating_ip)


def _fixed_address(context: Any, port: Any) -> str:
    """The lowest of the port's IPv4 addresses, among those with a path if any has."""
    fixed = models_v2.IPAllocation.__table__.c
    has_path = paths.exists(fixed.subnet_id, port.floating_network_id)
    query = sa.select(fixed.ip_address, has_path).where(fixed.port_id == port.port_id)
    found = [
        (not is_routed, address)
        for text, is_routed in sweeps.rows(context, query)
        if (address := ipaddress.ip_address(text)).version == 4
    ]
    if not found:
        raise Unavailable("The port has no IPv4 address.")
    lacks_path, address = min(found)
    if lacks_path and not directory.get_plugin(deferred.ALIAS):
        raise Unavailable(
            "No router connects the port's subnet to external network "
            f"{port.floating_network_id}."
        )
    return str(address)


@contextlib.contextmanager
def _quota_reserved(context: Any, project_id: str) -> Iterator[None]:
    # Neutron does this only in the processes that serve its API.
    if resource_registry.get_resource("floatingip") is None:
        resource_registry.register_resource_by_name("floatingip")
    reservation = quota.QUOTAS.make_reservation(
        context, project_id, {"floatingip": 1}, sweeps.router_plugin()
    )
    try:
        yield
    finally:
        # A driver that enforces nothing reserves nothing.
        if reservation:
            quota.QUOTAS.cancel_reservation(context, reservation.reservation_id)
        resource_registry.set_resources_dirty(context)


def _publish(context: Any, verb: str, floating_ip: dict[str, Any]) -> None:
    """Nova's list of a VM's addresses, and billing, hear only of what the API does."""
    event, body = f"floatingip.{verb}.end", {"floatingip": floating_ip}
    payload = events.APIEventPayload(
        context,
        event,
        f"{verb}_floatingip",
        states=({}, body),
        collection_name="floatingips",
    )
    registry.publish(resources.FLOATING_IP, events.BEFORE_RESPONSE, None, payload)
    more = {"floatingip_id": floating_ip["id"]} if verb == "delete" else {}
    rpc.get_notifier("network").info(context, event, body | more)
