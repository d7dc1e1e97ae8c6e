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
    ways_in = WaysIn(router, desired.selection, working_devices)
    # A fip namespace leaves the way in to the router's own.
    works = (lambda _: True) if desired.is_shared else ways_in.works
    reached = {each.id for each in router.floating_ips if works(each.fixed_address)}
    targets = {(each.floating_ip_id, each.fixed_address) for each in router.forwards}
    reached.update(i for i, fixed_address in targets if works(fixed_address))
    for floating_ip_id, address in router.floating_addresses.items():
        if floating_ip_id in statuses and address not in refused:
            serves = floating_ip_id in reached and address not in awaited
            port = router.other_owners.get(address, way_out)
            outside_works = port and port.fixed_ips and port.device in working_devices
            statuses[floating_ip_id] = ACTIVE if outside_works and serves else DOWN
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
