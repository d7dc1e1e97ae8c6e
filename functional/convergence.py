"""The check that ends every functional test: a fresh plan is empty."""

import functools

from functional.sandbox.ovs import OpenVSwitch
from functional.sandbox.waiting import wait_until
from l3_route_agent.dataplane import observer
from l3_route_agent.model import names
from l3_route_agent.model.desired import desire, rule_options
from l3_route_agent.model.health import Health
from l3_route_agent.model.payload import parse_router
from l3_route_agent.model.router import Settings
from l3_route_agent.ovs.ports import IntegrationBridge
from l3_route_agent.plan import addresses, groups, nat, ports, routes, sysctls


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
        *_route_differences(desired, observed),
    ]
    return [str(each) for each in found if each]


def _route_differences(desired, observed):
    """As a restarted agent would see them: it knows nothing of health yet."""
    selection = desired.selection
    live = groups.live_routes(selection.ecmp, observed)
    classic = selection.ecmp
    if desired.settings.use_groups:
        classic = {prefix for prefix, route in live.items() if len(route.legs) > 1}
    ecmp = {
        prefix: selection.routes[prefix].legs for prefix in selection.ecmp - classic
    }
    ids = groups.nexthop_ids(observed)
    if missing := {leg for legs in ecmp.values() for leg in legs} - ids.keys():
        return [f"no nexthop object for {missing}"]
    protect_flows = bool(desired.settings.idle_seconds)
    plan = groups.plan_groups(ecmp, live, observed, ids, protect_flows)
    shapes = groups.shape_routes(
        selection, plan, classic, live, lambda _: Health.UNKNOWN
    )
    wanted = routes.wanted_routes(desired, observed, shapes)
    return [
        *routes.plan_routes(desired, observed, wanted),
        *(f"stray nexthop {n}" for n in groups.stale_objects(observed, plan, ids)),
        *(
            f"group {number} has a foreign member"
            for number, group in observed.groups.items()
            if not group.weights.keys()
            <= {ids[leg] for leg in plan.legs_of.get(number, ())}
        ),
    ]


def assert_converged(payload, timeout=30, **settings):
    wait_until(
        lambda: not differences(payload, **settings),
        lambda: f"an empty plan; it has {differences(payload, **settings)}",
        timeout,
    )
