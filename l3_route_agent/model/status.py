"""The status that a router, and each of its floating IPs, has earned."""

from collections.abc import Container, Iterable, Mapping
from enum import StrEnum

from l3_route_agent.model.desired import Desired
from l3_route_agent.model.reach import WaysIn

ACTIVE = "ACTIVE"
DOWN = "DOWN"
ERROR = "ERROR"


class Sync(StrEnum):
    IN_SYNC = "in sync"
    # For the server's word on a lost port, or for the other extensions.
    WAITING = "waiting"
    FAILING = "failing"


def floating_ip_statuses(
    desired: Desired,
    working_devices: Container[str],
    refused: Container[bytes],
    awaited: Container[bytes] = (),
) -> dict[str, str]:
    """ACTIVE needs both the way out and a way in to carry traffic."""
    router, way_out = desired.router, desired.way_out
    statuses = dict.fromkeys(router.reported_statuses, ERROR)
    outside_works = way_out and way_out.fixed_ips and way_out.device in working_devices
    ways_in = WaysIn(router, desired.selection, working_devices)
    for floating_ip in router.floating_ips:
        if floating_ip.id in statuses and floating_ip.address not in refused:
            # A fip namespace leaves that to the router's own.
            inside_works = desired.is_shared or ways_in.works(floating_ip.fixed_address)
            works = (
                outside_works and inside_works and floating_ip.address not in awaited
            )
            statuses[floating_ip.id] = ACTIVE if works else DOWN
    return statuses


def worst_statuses(verdicts: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """A floating IP that crosses two namespaces needs both."""
    statuses: dict[str, str] = {}
    for verdict in verdicts:
        worse = {
            i: max(statuses[i], verdict[i], key=(ACTIVE, DOWN, ERROR).index)
            for i in statuses.keys() & verdict.keys()
        }
        statuses |= {**verdict, **worse}
    return statuses
