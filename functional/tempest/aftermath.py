"""What the logs and the node have to show, once tempest has deleted its routers."""

import re

from functional.sandbox import config
from functional.sandbox.hosts import NAMESPACES
from functional.sandbox.stack import EXTENSION
from functional.sandbox.waiting import TimedOut, wait_until

# An error that we logged, or a frame of ours in anyone's traceback.
_COMPLAINT = re.compile(
    rf' (ERROR|CRITICAL) {EXTENSION}\b|File "[^"]*/{EXTENSION}/[^"]*", line \d+'
)
_ROUTER_PORT = re.compile("(qr|qg|ha|sg|fg)-")
_NAMED_BY_AN_ID = "*????????-????-????-????-????????????*"


def built_routers(stack):
    return "Finished a router update" in stack.l3_agent.log()


def complaints(stack):
    for daemon in (stack.l3_agent, stack.api, stack.rpc_server):
        if not daemon.running:
            yield f"{daemon.name} has exited:\n{daemon.log_tail()}"
        for line in filter(_COMPLAINT.search, daemon.log().splitlines()):
            yield f"{daemon.name} logged: {line}"


def lasting_leftovers(stack):
    """What the node still has of any router, when the agent has had its time."""
    try:
        wait_until(lambda: not _leftovers(stack), "the agent to clean up", timeout=60)
    except TimedOut:
        return [f"the agent left {each}" for each in _leftovers(stack)]
    return []


def _leftovers(stack):
    ports = stack.ovs.ports(config.INTEGRATION_BRIDGE)
    return [
        *(f"the namespace {each.name}" for each in NAMESPACES.iterdir()),
        *(f"the port {name}" for name in ports if _ROUTER_PORT.match(name)),
        # Our records, and the files of radvd, haproxy and keepalived.
        *config.NEUTRON_STATE.rglob(_NAMED_BY_AN_ID),
    ]
