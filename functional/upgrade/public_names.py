"""What docs/reference.md calls public, as the installed release answers for it."""

import csv
import re
import sys
from pathlib import Path

from functional.sandbox.processes import run

METRICS_PORT = 9469
_ONE_OF_EACH = {
    "argument ready --wait",
    "client router_static_route_create --nexthop-port",
    "column check Difference",
    "option l3_route_agent.include_routers",
    "TYPE l3_route_agent_reconcile_duration_seconds histogram",
}
_DECLARED = Path(__file__).with_name("declared.py")


def collect(cloud, node, site):
    """For a node that has the site's router, with its address and routes."""
    names = {
        *run(sys.executable, _DECLARED).splitlines(),
        *_arguments(node),
        *_columns(node, site),
        *_metrics(node),
        *_fields(cloud, site),
    }
    assert names >= _ONE_OF_EACH, _ONE_OF_EACH - names
    return names


def _arguments(node):
    completion = node.command("complete").stdout
    for command, words in re.findall(r"cmds_(\w+)='(.*)'", completion):
        yield from (f"argument {command} {word}" for word in words.split())


def _columns(node, site):
    router, client = site.router.id, site.client.address()
    for command in (
        ["list"],
        ["show", router],
        ["routes", router],
        ["trace", router, client, site.appliances[0].address()],
        ["doctor"],
    ):
        table = node.table(*command)
        row = table[0] if isinstance(table, list) else table
        yield from (f"column {command[0]} {name}" for name in row)
    # These have no row here, and CSV has a header all the same.
    payloads = node.folder / "no-routers.json"
    payloads.write_text("[]")
    for command in (["check"], ["plan", payloads], ["gateway", "show"]):
        result = node.command(*command, "-f", "csv")
        header = next(csv.reader(result.stdout.splitlines()), None)
        assert header, result.stderr
        yield from (f"column {command[0]} {name}" for name in header)


def _metrics(node):
    text = node.run("curl", "-sSf", f"http://127.0.0.1:{METRICS_PORT}/metrics")
    yield from re.findall(r"(?m)^# (TYPE l3_route_agent_.*)", text)


def _fields(cloud, site):
    route = cloud.api.get(f"/router-routes/{site.route_id}").json()["router_route"]
    yield from (f"field {name}" for name in route)
    quota = cloud.api.get(f"/quotas/{route['project_id']}").json()["quota"]
    yield from (f"quota {name}" for name in quota)
