"""A path: a router with an interface on a subnet and a gateway on a network."""

from typing import Any

import sqlalchemy as sa
from neutron.db import models_v2
from neutron.db.models import l3
from neutron_lib import constants

_interfaces = l3.RouterPort.__table__.alias("interfaces")
_addresses = models_v2.IPAllocation.__table__.alias("interface_addresses")
_routers = l3.Router.__table__.alias("path_routers")
_gateways = models_v2.Port.__table__.alias("gateways")
_gateway_links = l3.RouterPort.__table__.alias("gateway_links")

router_id = _routers.c.id


def exists(subnet_id: Any, network_id: Any, *conditions: Any) -> sa.Exists:
    """Takes values, or columns of an outer query."""
    source = (
        _addresses.join(_interfaces, _interfaces.c.port_id == _addresses.c.port_id)
        .join(_routers, router_id == _interfaces.c.router_id)
        .join(_gateway_links, _gateway_links.c.router_id == router_id)
        .join(_gateways, _gateways.c.id == _gateway_links.c.port_id)
    )
    return (
        sa.select(router_id)
        .select_from(source)
        .where(
            _addresses.c.subnet_id == subnet_id,
            _interfaces.c.port_type.in_(constants.ROUTER_INTERFACE_OWNERS),
            _gateway_links.c.port_type == constants.DEVICE_OWNER_ROUTER_GW,
            # It is cleared before the gateway's port is deleted.
            _routers.c.gw_port_id.is_not(None),
            _gateways.c.network_id == network_id,
            *conditions,
        )
        .exists()
    )
