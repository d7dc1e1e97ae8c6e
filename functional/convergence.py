"""The check that ends every functional test: a fresh plan is empty."""

import functools

from functional.sandbox.ovs import OpenVSwitch
from functional.sandbox.waiting import wait_until
from l3_route_agent.cli import kernel
from l3_route_agent.dataplane import observer
from l3_route_agent.model import names
from l3_route_agent.model.desired import desire
from l3_route_agent.model.payload import parse_router
from l3_route_agent.model.router import Settings
from l3_route_agent.ovs.database import Endpoint
from l3_route_agent.ovs.ports import IntegrationBridge
from l3_route_agent.plan.differences import differences as compare


@functools.cache
def _bridge():
    return IntegrationBridge("br-int", Endpoint(OpenVSwitch.connection, 30))


def differences(payload, **settings):
    """Keywords are the fields of Settings in which the agent is not at its default."""
    desired = desire(parse_router(payload), Settings(**settings))
    # The namespace may have been made anew since this process last looked.
    observer.forget(names.namespace(desired.router.id))
    found = compare(desired, kernel.observe(desired), _bridge().rows())
    return [" ".join(each) for each in found]


def assert_converged(payload, timeout=30, **settings):
    wait_until(
        lambda: not differences(payload, **settings),
        lambda: f"an empty plan; it has {differences(payload, **settings)}",
        timeout,
    )
