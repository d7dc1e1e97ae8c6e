"""A network's ``auto_floating_network_id``, and the operator's default for it."""

from typing import Any

from neutron.db import models_v2
from neutron_lib import constants, exceptions
from neutron_lib.api.definitions import external_net, network
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.db import resource_extend
from neutron_lib.plugins import directory
from oslo_config import cfg
from oslo_log import log
from oslo_utils import uuidutils

from l3_route_agent.server.automatic import addresses, models
from l3_route_agent.server.automatic.api_definition import SETTING

LOG = log.getLogger(__name__)

_GROUP = "auto_floating_ips"
_DEFAULT = cfg.StrOpt(
    "default_network_id",
    help="The external network that new networks take automatic floating IPs from.",
)


def install() -> None:
    cfg.CONF.register_opt(_DEFAULT, _GROUP)
    if (default := _default()) and not uuidutils.is_uuid_like(default):
        raise RuntimeError(f"[{_GROUP}] {_DEFAULT.name} {default!r} is not a UUID")
    resource_extend.register_funcs(network.COLLECTION_NAME, [_extend])
    registry.subscribe(_creating, resources.NETWORK, events.PRECOMMIT_CREATE)
    registry.subscribe(_updating, resources.NETWORK, events.PRECOMMIT_UPDATE)


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    return [(_GROUP, [_DEFAULT])]


def _default() -> str | None:
    default: str | None = cfg.CONF[_GROUP][_DEFAULT.dest]
    return default


def _extend(shown: dict[str, Any], stored: Any) -> None:
    # Neutron also passes its versioned objects.
    setting = getattr(stored, "db_obj", stored).auto_floating
    shown[SETTING] = setting.floating_network_id if setting else None


def _creating(_resource: str, _event: str, _trigger: Any, payload: Any) -> None:
    context, new = payload.context, payload.latest_state
    chosen = payload.request_body.get(SETTING, constants.ATTR_NOT_SPECIFIED)
    if chosen is not constants.ATTR_NOT_SPECIFIED:
        _store(context, new, chosen and _checked(context, new, chosen))
    # An HA router's own network has no project.
    elif (default := _default()) and new["project_id"] and not _is_external(new):
        owner = addresses.as_project(context, new["project_id"])
        try:
            _store(context, new, _checked(owner, new, default))
        except (exceptions.NetworkNotFound, exceptions.BadRequest) as error:
            LOG.warning("Network %s does not get the default: %s", new["id"], error)


def _updating(_resource: str, _event: str, _trigger: Any, payload: Any) -> None:
    context, updated = payload.context, payload.desired_state
    chosen = payload.request_body.get(SETTING, payload.states[0][SETTING])
    if chosen != payload.states[0][SETTING]:
        _store(context, updated, chosen and _checked(context, updated, chosen))


def _is_external(shown: dict[str, Any]) -> bool:
    return bool(shown.get(external_net.EXTERNAL))


def _checked(context: Any, own: dict[str, Any], chosen: str) -> str:
    found = directory.get_plugin().get_network(context, chosen.lower())
    if not _is_external(found) or found["id"] == own["id"]:
        cause = f"{SETTING} {found['id']} is not another, external network"
        raise exceptions.BadRequest(resource=network.RESOURCE_NAME, msg=cause)
    return str(found["id"])


def _store(context: Any, shown: dict[str, Any], chosen: str | None) -> None:
    stored = context.session.get(models_v2.Network, shown["id"])
    if chosen is None:
        stored.auto_floating = None
    elif stored.auto_floating:
        stored.auto_floating.floating_network_id = chosen
    else:
        stored.auto_floating = models.AutoFloatingNetwork(floating_network_id=chosen)
    context.session.flush()
    shown |= {SETTING: chosen, "revision_number": stored.revision_number}
