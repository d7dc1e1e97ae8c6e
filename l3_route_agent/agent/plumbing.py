"""Carries out port plans, which alternate between OVSDB and the kernel."""

from collections.abc import Container

from l3_route_agent.dataplane import client, entrypoints
from l3_route_agent.model import names
from l3_route_agent.model.desired import desire
from l3_route_agent.model.payload import parse_router
from l3_route_agent.model.router import Settings
from l3_route_agent.ovs.database import BridgeError
from l3_route_agent.ovs.ports import IntegrationBridge
from l3_route_agent.plan.ports import Plugging, Unplugging, plan_unplugging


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
    return failures


def unplug(namespace: str, bridge: IntegrationBridge, steps: Unplugging) -> None:
    bridge.remove(steps.rows)
    if steps.links:
        failures = entrypoints.replace_links(namespace, steps.links, [], False)
        for device, cause in failures.items():
            raise BridgeError(f"cannot delete {device}: {cause}")


def remove_router(
    router_id: str,
    port_ids: Container[str],
    bridge: IntegrationBridge,
    settings: Settings,
) -> None:
    namespace = names.namespace(router_id)
    observed = client.observe(desire(parse_router({"id": router_id}), settings))
    links = observed.links if observed else {}
    steps = plan_unplugging(router_id, frozenset(), links, bridge.rows(), port_ids)
    unplug(namespace, bridge, steps)
    entrypoints.delete_namespace(namespace)
