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
    """ACTIVE needs the way out, and a way in to its VM or to one of its forwards'."""
    router, way_out = desired.router, desired.way_out
    statuses = dict.fromkeys(router.reported_statuses, ERROR)
    outside_works = way_out and way_out.fixed_ips and way_out.device in working_devices
    ways_in = WaysIn(router, desired.selection, working_devices)
    targets = {each.id: {each.fixed_address} for each in router.floating_ips}
    for forward in router.forwards:
        targets.setdefault(forward.floating_ip_id, set()).add(forward.fixed_address)
    for floating_ip_id, address in router.floating_addresses.items():
        if floating_ip_id in statuses and address not in refused:
            # A fip namespace leaves that to the router's own.
            inside_works = desired.is_shared or any(
                map(ways_in.works, targets[floating_ip_id])
            )
            works = outside_works and inside_works and address not in awaited
            statuses[floating_ip_id] = ACTIVE if works else DOWN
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
