"""The status that a router, and each of its floating IPs, has earned."""

from collections.abc import Container
from enum import StrEnum

from l3_route_agent.model import ip
from l3_route_agent.model.router import Router

ACTIVE = "ACTIVE"
DOWN = "DOWN"
ERROR = "ERROR"


class Sync(StrEnum):
    IN_SYNC = "in sync"
    # For the server's word on a lost port, or for the other extensions.
    WAITING = "waiting"
    FAILING = "failing"


def floating_ip_statuses(
    router: Router, working_devices: Container[str], refused: Container[bytes]
) -> dict[str, str]:
    """ACTIVE needs both the gateway and the VM's interface to carry traffic."""
    statuses = dict.fromkeys(router.reported_statuses, ERROR)
    gateway = router.gateway
    outside_works = gateway and gateway.fixed_ips and gateway.device in working_devices
    devices = ip.PrefixTable(
        (ip.prefix_of(*fixed), port.device)
        for port in router.interfaces
        for fixed in port.fixed_ips
    )
    for floating_ip in router.floating_ips:
        if floating_ip.address not in refused:
            device = devices.get(floating_ip.fixed_address)
            inside_works = device is None or device in working_devices
            statuses[floating_ip.id] = (
                ACTIVE if outside_works and inside_works else DOWN
            )
    return statuses
