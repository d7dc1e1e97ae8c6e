"""Prints the public names that the installed package declares, and where it is."""

import pathlib
import pkgutil
import re
from importlib import metadata

import l3_route_agent


def names():
    yield f"origin {pathlib.Path(l3_route_agent.__file__).parents[1]}"
    for point in metadata.distribution("l3-route-agent").entry_points:
        loaded = pkgutil.resolve_name(point.value.replace(":", "."))
        yield f"{point.group} {point.name}"
        if point.group == "oslo.config.opts":
            yield from (f"option {g}.{o.dest}" for g, found in loaded() for o in found)
        elif point.group == "neutron.policies":
            yield from (f"rule {each.name}" for each in loaded())
    client = metadata.distribution("l3-route-client").entry_points
    for point in client.select(group="openstack.router_routes.v2"):
        usage = point.load()(None, None).get_parser(point.name).format_usage()
        yield from (f"client {point.name} {o}" for o in re.findall(r"--[\w-]+", usage))
    for name in ("SegmentScheduler", "AZSegmentScheduler"):
        yield pkgutil.resolve_name(f"l3_route_agent.server.scheduler.{name}").__name__


if __name__ == "__main__":
    print(*names(), sep="\n")
