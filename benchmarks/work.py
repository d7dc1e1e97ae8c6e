"""The work that every contender is given, and the names of its rows."""

import ipaddress
import json
import time

from functional.sandbox import seal
from tests import payloads

NEXTHOP = "10.1.0.9"
FEW_ROUTERS = 30
# For stock at its defaults.
PATIENCE_SECONDS = 60
NEW_ROUTER = "A new router with two ports, ms"
NO_CHANGE = "An update that changes nothing, ms"
ONE_MORE = "Add one floating IP to 1,000, ms"
ONE_MORE_BUSY = "The same, with 100,000 tracked connections, ms"
_AGENT_PORT = payloads.port(2000, "198.18.0.3/16")


def routes_row(count):
    return f"Add {count:,} routes, ms"


def floating_ips_row(count):
    return f"Add {count:,} floating IPs, ms"


def two_port_router(number=0):
    return payloads.router(
        payloads.port(1 + number, "10.1.0.1/16"),
        gateway=payloads.port(2000 + number, "198.18.0.2/16"),
    )


def usual_router(number):
    return two_port_router(number) | {
        "_floatingips": [
            each | {"id": payloads.new_id(), "status": "ACTIVE"}
            for each in floating_ips(3)
        ],
        "routes": routes(10),
    }


def distributed_router(number):
    """As a compute node has it. All share one external network, and so a namespace."""
    first = ipaddress.ip_address("198.18.1.0") + 3 * number
    return payloads.distributed(two_port_router(), "elsewhere") | {
        "_floatingip_agent_interfaces": [_AGENT_PORT],
        "_floatingips": [
            each | {"host": seal.HOSTNAME, "status": "ACTIVE"}
            for each in payloads.many_floating_ips(3, first, "10.1.1.0")
        ],
        "routes": routes(10),
    }


def counted(routers):
    return f"{len(routers)}{' distributed' * routers[0]['distributed']} routers"


def routes(count):
    return payloads.many_routes(count, NEXTHOP)


def floating_ips(count):
    return payloads.many_floating_ips(count, "198.18.1.0", "10.1.1.0")


def milliseconds(action, is_done=lambda: True, limit=600):
    """The clock runs until `is_done`, which must be a quick look at the kernel."""
    began = time.perf_counter()
    action()
    while not is_done():
        if time.perf_counter() - began > limit:
            raise TimeoutError("the result never came")
        time.sleep(0.002)
    return (time.perf_counter() - began) * 1e3


def publish(samples):
    """Each is a row, a contender and a value."""
    print(json.dumps(list(samples)), flush=True)
