"""The agent's side of privsep: starting the daemon, and typing what it returns."""

import shlex
from collections.abc import Sequence

from oslo_config import cfg

from l3_route_agent.dataplane import context, entrypoints, tables
from l3_route_agent.model.kernel import (
    Address,
    Group,
    Leg,
    Limit,
    Link,
    Observed,
    ObservedPins,
    ObservedPolicy,
    Route,
    Rule,
    Survey,
)

NETFILTER_REMEDY = (
    "Install the nftables (1.0.6 or later) and iptables packages, on Linux 5.5 or "
    "later with nftables NAT. In a container, they belong in its image."
)
DAEMON_REMEDY = (
    "Check [agent] root_helper and sudoers. In rootwrap.conf, exec_dirs must lead to "
    "the privsep-helper of this Python environment, and filters_path to "
    "l3-route-agent.filters."
)


def configure(root_helper: str) -> None:
    """The daemon is given none of the agent's files, which its user may write."""
    command = shlex.join([*shlex.split(root_helper), "privsep-helper"])
    for each in (context.privileged, context.nat_logging):
        cfg.CONF.set_default("helper_command", command, group=each.cfg_section)


def survey(namespace: str, what: Survey) -> Observed | None:
    """None if the namespace does not exist."""
    reply = entrypoints.observe(namespace, what)
    if reply is None:
        return None
    plain = Observed(*reply)
    rules, routes, neighbours = plain.policy
    return plain._replace(
        links={name: Link(*link) for name, link in plain.links.items()},
        stranded=frozenset(plain.stranded),
        addresses={Address(*key): usable for key, usable in plain.addresses.items()},
        routes=_typed(plain.routes),
        policy=ObservedPolicy(list(map(Rule._make, rules)), _typed(routes), neighbours),
        nexthops={number: leg and Leg(*leg) for number, leg in plain.nexthops.items()},
        groups={number: Group(*group) for number, group in plain.groups.items()},
        limits=[(handle, Limit(*limit)) for handle, limit in plain.limits],
        pins=ObservedPins(list(map(Rule._make, plain.pins[0])), _typed(plain.pins[1])),
    )


def addresses(namespace: str) -> list[Address]:
    return list(map(Address._make, entrypoints.read_addresses(namespace)))


def usage(is_capped: dict[str, bool]) -> tables.Usage:
    plain = tables.Usage(*entrypoints.read_usage(is_capped))
    neighbours = {v: tables.NeighbourTable(*t) for v, t in plain.neighbours.items()}
    return plain._replace(neighbours=neighbours)


def _typed(routes: Sequence[Route]) -> list[Route]:
    legs = {each: tuple(map(Leg._make, each)) for each in {r[3] for r in routes}}
    return [Route._make((*r[:3], legs[r[3]], *r[4:])) for r in routes]
