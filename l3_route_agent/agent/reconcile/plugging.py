"""Carries out port plans, which alternate between OVSDB and the kernel."""

from collections.abc import Container

from neutron_lib.utils import runtime
from oslo_concurrency import lockutils

from l3_route_agent.dataplane import client, entrypoints, namespaces
from l3_route_agent.model.kernel import Address, Link, Survey
from l3_route_agent.model.router import Settings
from l3_route_agent.ovs.database import BridgeError
from l3_route_agent.ovs.ports import IntegrationBridge
from l3_route_agent.plan.ports import Plugging, Unplugging, plan_unplugging

_LEAST = Survey((), (), None, False)


def plug(
    namespace: str, bridge: IntegrationBridge, steps: Plugging, settings: Settings
) -> dict[str, str]:
    """Returns the first cause for each device that failed."""
    failures: dict[str, str] = {}
    bridge.remove(steps.drop_rows)
    if steps.drop_links or steps.create_veths:
        failures = entrypoints.replace_links(
            namespace, steps.drop_links, steps.create_veths, settings.userspace_datapath
        )
    if steps.write_rows:
        failures = bridge.write(steps.write_rows) | failures
    if steps.configure:
        refused = entrypoints.configure_links(namespace, steps.move_in, steps.configure)
        failures = refused | failures
    for pair, anew in steps.join:
        failures |= entrypoints.join_namespaces(namespace, pair, anew)
    return failures


def unplug(namespace: str, bridge: IntegrationBridge, steps: Unplugging) -> None:
    bridge.remove(steps.rows)
    if steps.links:
        failures = entrypoints.replace_links(namespace, steps.links, [], False)
        for device, cause in failures.items():
            raise BridgeError(f"cannot delete {device}: {cause}")


def namespace_exists(namespace: str) -> bool:
    return namespaces.identity(namespace) is not None


def links_of(namespace: str) -> dict[str, Link]:
    observed = client.survey(namespace, _LEAST)
    return observed.links if observed else {}


def addresses_of(namespace: str) -> list[Address]:
    observed = client.survey(namespace, _LEAST) if namespace_exists(namespace) else None
    return list(observed.addresses) if observed else []


def remove_namespace(
    namespace: str, port_ids: Container[str], bridge: IntegrationBridge
) -> None:
    steps = plan_unplugging(
        namespace, frozenset(), links_of(namespace), bridge.rows(), port_ids
    )
    unplug(namespace, bridge, steps)
    entrypoints.delete_namespace(namespace)
    lockutils.remove_external_lock_file(
        f"iptables-{namespace}", runtime.SYNCHRONIZED_PREFIX
    )
