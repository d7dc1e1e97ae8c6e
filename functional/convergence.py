"""The check that ends every functional test: a fresh plan is empty."""

import functools

from functional.sandbox.ovs import OpenVSwitch
from functional.sandbox.waiting import wait_until
from l3_route_agent.dataplane import observer
from l3_route_agent.model import names
from l3_route_agent.model.desired import desire, rule_options
from l3_route_agent.model.payload import parse_router
from l3_route_agent.model.router import Settings
from l3_route_agent.ovs.ports import IntegrationBridge
from l3_route_agent.plan import addresses, nat, ports, routes, sysctls


@functools.cache
def _bridge():
    return IntegrationBridge("br-int", OpenVSwitch.connection, 30)


def differences(payload, **settings):
    """Keywords are the fields of Settings in which the agent is not at its default."""
    desired = desire(parse_router(payload), Settings(**settings))
    devices = frozenset(port.device for port in desired.router.ports)
    namespace = names.namespace(desired.router.id)
    # The namespace may have been made anew since this process last looked.
    observer.forget(namespace)
    observed = observer.observe(
        namespace, devices, desired.sysctls, rule_options(desired.settings), True
    )
    if observed is None:
        return ["no namespace"]
    rows = _bridge().rows()
    found = [
        None if observed.armed else "iptables does not set the gates",
        sysctls.plan_sysctls(desired.sysctls, observed),
        ports.plan_plugging(desired, observed, rows),
        ports.plan_unplugging(desired.router.id, devices, observed.links, rows),
        nat.plan_table(desired, observed),
        *(
            f"stray {a}"
            for a in addresses.stale_addresses(desired, observed, frozenset())
        ),
        *addresses.missing_addresses(desired.addresses + desired.aliases, observed),
        *routes.plan_routes(desired, observed),
    ]
    return [str(each) for each in found if each]


def assert_converged(payload, timeout=30, **settings):
    wait_until(
        lambda: not differences(payload, **settings),
        lambda: f"an empty plan; it has {differences(payload, **settings)}",
        timeout,
    )
