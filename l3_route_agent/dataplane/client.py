"""The agent's side of privsep: starting the daemon, and typing what it returns."""

import shlex

from oslo_config import cfg

from l3_route_agent.dataplane import context, entrypoints
from l3_route_agent.model import names
from l3_route_agent.model.desired import HASH_POLICY_SYSCTLS, Desired, rule_options
from l3_route_agent.model.kernel import Address, Group, Leg, Link, Observed, Route

NETFILTER_REMEDY = (
    "Install the nftables (1.0.6 or later) and iptables packages, on a kernel with "
    "nftables NAT (5.2 or later)."
)
DAEMON_REMEDY = (
    "Check [agent] root_helper and sudoers. In rootwrap.conf, exec_dirs must lead to "
    "the privsep-helper of this Python environment, and filters_path to "
    "l3-route-agent.filters."
)


def configure(root_helper: str) -> None:
    """The daemon is given none of the agent's files, which its user may write."""
    command = shlex.join([*shlex.split(root_helper), "privsep-helper"])
    cfg.CONF.set_default("helper_command", command, group=context.CONFIG_SECTION)


def observe(desired: Desired) -> Observed | None:
    """None if the router's namespace does not exist."""
    reply = entrypoints.observe(
        names.namespace(desired.router.id),
        [port.device for port in desired.router.ports],
        [*desired.sysctls, *HASH_POLICY_SYSCTLS],
        rule_options(desired.settings),
        desired.settings.use_ipv6,
    )
    if reply is None:
        return None
    plain = Observed(*reply)
    distinct = {route[3] for route in plain.routes}
    typed_legs = {each: tuple(map(Leg._make, each)) for each in distinct}
    return plain._replace(
        links={name: Link(*link) for name, link in plain.links.items()},
        stranded=frozenset(plain.stranded),
        addresses={Address(*key): usable for key, usable in plain.addresses.items()},
        routes=[Route._make((*r[:3], typed_legs[r[3]], *r[4:])) for r in plain.routes],
        nexthops={number: leg and Leg(*leg) for number, leg in plain.nexthops.items()},
        groups={number: Group(*group) for number, group in plain.groups.items()},
    )
