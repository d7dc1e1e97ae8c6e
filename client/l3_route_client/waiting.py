"""What ``--wait`` waits for."""

import time

from osc_lib import exceptions

from l3_route_client.api import Collection, Item

# The agent has the route, and uses it or has a reason not to.
_SETTLED = ("ACTIVE", "STANDBY", "SHADOWED", "DISABLED")
_HOPELESS = "REFUSED"
_FIRST_PAUSE = 0.2
_LONGEST_PAUSE = 2.0


def until_settled(routes: Collection, route: Item, seconds: float) -> Item:
    deadline = time.monotonic() + seconds
    pause = _FIRST_PAUSE
    while route["status"] not in _SETTLED:
        remaining = deadline - time.monotonic()
        if route["status"] == _HOPELESS or remaining <= 0:
            raise exceptions.CommandError(
                f"Route {route['id']} exists, but is {route['status']}: "
                f"{route['status_reason']}"
            )
        time.sleep(min(pause, remaining))
        pause = min(pause * 2, _LONGEST_PAUSE)
        route = routes.show(route["id"])
    return route
