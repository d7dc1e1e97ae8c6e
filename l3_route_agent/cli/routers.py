"""Finding the router that an operator means."""

from l3_route_agent.dataplane import namespaces
from l3_route_agent.model import names

ROUTER_HELP = "a router's id, a unique start of it, or its namespace"


class CommandError(Exception):
    pass


def hosted_routers() -> list[str]:
    return [names.router_id(namespace) for namespace in namespaces.list_routers()]


def find_router(text: str, known: list[str]) -> str:
    start = names.router_id(text.strip().lower())
    matches = sorted({each for each in known if start and each.startswith(start)})
    if not matches:
        raise CommandError(f"no router on this node matches {text!r}")
    if len(matches) > 1:
        raise CommandError(
            f"{text!r} matches {len(matches)} routers; give more of the id"
        )
    return matches[0]
