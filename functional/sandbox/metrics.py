"""Reads the agent's metrics."""

import urllib.request

from prometheus_client import parser

PORT = 9999
PREFIX = "l3_route_agent_"


def scrape():
    with urllib.request.urlopen(
        f"http://127.0.0.1:{PORT}/metrics", timeout=20
    ) as reply:
        families = parser.text_string_to_metric_families(reply.read().decode())
    return [sample for family in families for sample in family.samples]


def value(name, **labels):
    return sum(
        sample.value
        for sample in scrape()
        if sample.name == PREFIX + name and labels.items() <= sample.labels.items()
    )
