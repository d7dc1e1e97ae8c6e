"""All that the agent can ask of the privileged daemon.

Each takes typed data about one router or one gateway bridge: never a command, rule
text or a raw message. Named tuples arrive as plain ones. Nothing here sleeps.
"""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from l3_route_agent.dataplane import (
    announcements,
    conntrack,
    counters,
    events,
    ha_sockets,
    iptables,
    learned,
    limits,
    links,
    listening,
    namespaces,
    nexthops,
    nftables,
    observer,
    openflow,
    policy,
    port_poller,
    probe_exchange,
    routing,
    sysctls,
    tables,
    uplinks,
)
from l3_route_agent.dataplane.context import privileged
from l3_route_agent.dataplane.netlink import Netlink
from l3_route_agent.model.desired import FIVE_TUPLE_HASH, HASH_POLICY_SYSCTLS
from l3_route_agent.model.kernel import (
    Address,
    Elements,
    GroupSetting,
    Leg,
    RuleOptions,
    Survey,
)
from l3_route_agent.model.peers import HaPort, Message, Received
from l3_route_agent.model.policy import VethPair
from l3_route_agent.model.probing import Answers, Probes, Wire
from l3_route_agent.model.uplink import Device
from l3_route_agent.model.watches import Heard, Listening, Place, Probe
from l3_route_agent.plan.conntrack import Sweep
from l3_route_agent.plan.flows import FlowPlan
from l3_route_agent.plan.limits import LimitChange
from l3_route_agent.plan.nat import TableChange
from l3_route_agent.plan.policy import NeighbourChange, RuleChange
from l3_route_agent.plan.ports import LinkSetting
from l3_route_agent.plan.routes import RouteChange

_monitor = functools.cache(events.Monitor)
_probes = probe_exchange.Exchange()
_poller = functools.cache(port_poller.PortPoller)
_HEALTH = "watch health", listening.HealthSockets
_PEERS = "hear the other nodes", ha_sockets.PeerSockets
_UPLINKS = "check the uplink", ha_sockets.UplinkSockets


@privileged.entrypoint
def check_node(options: RuleOptions, use_ipv6: bool) -> bool:
    """Tries our rules in a spare namespace. Returns whether groups work too."""
    nftables.expected_rules(RuleOptions(*options))
    with namespaces.scratch():
        iptables.read(use_ipv6)
    return nexthops.supported()


@privileged.entrypoint
def observe(namespace: str, survey: Survey) -> tuple[Any, ...] | None:
    found = observer.observe(namespace, Survey(*survey))
    if found is None:
        return None
    return tuple(list(part) if isinstance(part, frozenset) else part for part in found)


@privileged.entrypoint
def read_addresses(namespace: str) -> list[Address]:
    with namespaces.entered(namespace), Netlink() as connection:
        return list(routing.held_addresses(connection))


@privileged.entrypoint
def read_iptables(namespace: str, use_ipv6: bool) -> tuple[bytes, list[str]]:
    """The digest of the rules, and each IP version's as text."""
    found = observer.exact_iptables(namespace, use_ipv6)
    return found.digest, found.saved


@privileged.entrypoint
def changed_namespaces(
    watched: Sequence[str], with_neighbours: Sequence[str]
) -> Sequence[str]:
    return _monitor().changed(watched, set(with_neighbours))


@privileged.entrypoint
def create_namespace(namespace: str) -> None:
    observer.forget(namespace)
    with namespaces.created(namespace):
        links.bring_up_loopback()
        # Only here: changing it later would move live flows.
        supported = sysctls.read(HASH_POLICY_SYSCTLS)
        sysctls.write(dict.fromkeys(supported, FIVE_TUPLE_HASH))


@privileged.entrypoint
def delete_namespace(namespace: str) -> None:
    namespaces.delete(namespace)
    _monitor().forget(namespace)
    _probes.forget(namespace)
    observer.forget(namespace)


@privileged.entrypoint
def sysctls_hold(namespace: str, values: dict[str, int]) -> bool:
    try:
        with namespaces.entered(namespace):
            return sysctls.read(values) == values
    except namespaces.NamespaceMissing:
        return False


@privileged.entrypoint
def write_sysctls(namespace: str, values: dict[str, int]) -> None:
    with namespaces.entered(namespace):
        sysctls.write(values)


@contextlib.contextmanager
def _link_editor(namespace: str) -> Iterator[links.Editor]:
    with namespaces.entered(namespace):
        inside = Netlink()
    with inside, Netlink() as host:
        yield links.Editor(namespace, inside, host)


@privileged.entrypoint
def replace_links(
    namespace: str, delete: Sequence[str], veths: Sequence[str], without_offload: bool
) -> dict[str, str]:
    """Returns the cause for each device that failed."""
    with _link_editor(namespace) as editor:
        editor.each(editor.delete, delete)
        editor.each(lambda name: editor.create_veth(name, without_offload), veths)
        return editor.failures


@privileged.entrypoint
def configure_links(
    namespace: str, move_in: Sequence[str], settings: Sequence[LinkSetting]
) -> dict[str, str]:
    """Returns the cause for each device that failed."""
    with _link_editor(namespace) as editor:
        editor.each(editor.move_in, move_in)
        editor.each(editor.configure, map(LinkSetting._make, settings))
        return editor.failures


@privileged.entrypoint
def join_namespaces(namespace: str, pair: VethPair, anew: bool) -> dict[str, str]:
    """Returns the cause, by device, if it failed."""
    with _link_editor(namespace) as editor:
        editor.each(lambda each: editor.join(each, anew), [VethPair(*pair)])
        return editor.failures


@privileged.entrypoint
def change_table(namespace: str, change: TableChange, options: RuleOptions) -> None:
    with observer.own_transaction(namespace), namespaces.entered(namespace):
        nftables.write(TableChange(*change), RuleOptions(*options))


@privileged.entrypoint
def change_addresses(
    namespace: str, install: bool, addresses: Sequence[Address]
) -> dict[int, str]:
    """Returns the cause for each that was refused, by position."""
    with namespaces.entered(namespace):
        return routing.change_addresses(install, addresses)


@privileged.entrypoint
def change_routes(namespace: str, changes: Sequence[RouteChange]) -> dict[int, str]:
    """Returns the cause for each that was refused, by position."""
    with namespaces.entered(namespace):
        return routing.change_routes(changes)


@privileged.entrypoint
def change_rules(namespace: str, changes: Sequence[RuleChange]) -> dict[int, str]:
    """Returns the cause for each that was refused, by position."""
    with namespaces.entered(namespace):
        return policy.change_rules(changes)


@privileged.entrypoint
def change_pins(namespace: str, changes: Sequence[RuleChange]) -> dict[int, str]:
    """As ``change_rules``, for a failover: it waits for no other router's calls."""
    with namespaces.entered(namespace):
        return policy.change_rules(changes)


@privileged.entrypoint
def change_neighbours(
    namespace: str, changes: Sequence[NeighbourChange]
) -> dict[int, str]:
    """Returns the cause for each that was refused, by position."""
    with namespaces.entered(namespace):
        return policy.change_neighbours(changes)


@privileged.entrypoint
def change_limits(namespace: str, changes: Sequence[LimitChange]) -> dict[int, str]:
    """Returns the cause for each that was refused, by position."""
    with namespaces.entered(namespace):
        return limits.change(changes)


@privileged.entrypoint
def forget_learned(namespace: str) -> None:
    with namespaces.entered(namespace):
        learned.forget()


@privileged.entrypoint
def try_legs(namespace: str, trials: Sequence[tuple[int, Leg]]) -> dict[int, str]:
    with namespaces.entered(namespace):
        return routing.try_legs(trials)


@privileged.entrypoint
def add_nexthops(
    namespace: str, wanted: Sequence[tuple[int, Leg]], dry_run: bool, onlink: bool
) -> dict[int, str]:
    """Returns the cause for each that was refused, by position."""
    with namespaces.entered(namespace):
        return nexthops.add(wanted, dry_run, onlink)


@privileged.entrypoint
def write_groups(namespace: str, settings: Sequence[GroupSetting]) -> dict[int, str]:
    """Returns the cause for each that was refused, by id."""
    with namespaces.entered(namespace):
        return nexthops.write_groups(settings)


@privileged.entrypoint
def delete_nexthops(namespace: str, numbers: Sequence[int]) -> None:
    with namespaces.entered(namespace):
        nexthops.delete(numbers)


@privileged.entrypoint
def send_probes(wanted: Probes, keep: Sequence[Wire] | None) -> None:
    _probes.send(wanted, keep)


@privileged.entrypoint
def collect_answers() -> Answers:
    return _probes.collect()


@privileged.entrypoint
def send_health_probes(
    changes: dict[Place, Listening | None], wanted: dict[Place, list[Probe]], anew: bool
) -> None:
    _poller(*_HEALTH).send(changes, wanted, anew)


@privileged.entrypoint
def collect_heard() -> tuple[str, dict[Place, Heard], list[Place]]:
    """The daemon's run, what was heard, and the ports that could not ask or hear."""
    return _poller(*_HEALTH).collect()


@privileged.entrypoint
def tell_peers(
    ports: dict[Place, HaPort] | None, messages: dict[Place, list[Message]]
) -> None:
    """``ports`` are all those to hear from now on, unless they stay the same."""
    _poller(*_PEERS).send(ports or {}, messages, ports is not None)


@privileged.entrypoint
def hear_peers() -> tuple[str, dict[Place, Received], list[Place]]:
    return _poller(*_PEERS).collect()


@privileged.entrypoint
def ask_upstreams(
    macs: dict[Place, bytes], wanted: dict[Place, list[tuple[bytes, bytes]]]
) -> None:
    _poller(*_UPLINKS).send(macs, wanted, True)


@privileged.entrypoint
def hear_upstreams() -> tuple[str, dict[Place, dict[bytes, bytes]], list[Place]]:
    return _poller(*_UPLINKS).collect()


@privileged.entrypoint
def read_usage(is_capped: dict[str, bool]) -> tuple[Any, ...]:
    return tables.read(is_capped)


@privileged.entrypoint
def sweep_connections(namespace: str, sweep: Sweep, elements: Elements) -> None:
    with namespaces.entered(namespace):
        conntrack.sweep(Sweep(*sweep), elements)


@privileged.entrypoint
def read_counters(namespace: str, per_floating_ip: bool) -> tuple[Any, ...]:
    with namespaces.entered(namespace):
        return counters.read(per_floating_ip)


@privileged.entrypoint
def announce(namespace: str, addresses: Sequence[Address]) -> None:
    # A router that was deleted has nothing to announce.
    with (
        contextlib.suppress(namespaces.NamespaceMissing),
        namespaces.entered(namespace),
    ):
        announcements.announce(addresses)


@privileged.entrypoint
def repeat_macs(namespace: str, addresses: Sequence[Address]) -> None:
    with (
        contextlib.suppress(namespaces.NamespaceMissing),
        namespaces.entered(namespace),
    ):
        announcements.repeat_macs(list(map(Address._make, addresses)))


@privileged.entrypoint
def broadcast(namespace: str, devices: Sequence[str], mac: bytes) -> None:
    with namespaces.entered(namespace):
        announcements.broadcast(devices, mac)


@privileged.entrypoint
def read_devices() -> dict[str, Device]:
    return uplinks.read_devices()


@privileged.entrypoint
def ready_uplink(device: str) -> None:
    uplinks.ready(device)


@privileged.entrypoint
def bridge_incarnation(bridge: str) -> int:
    return openflow.incarnation(bridge)


@privileged.entrypoint
def read_local_vlans(physical: str) -> list[int]:
    return openflow.local_vlans(physical)


@privileged.entrypoint
def replace_flows(bridge: str, uplink_ports: Sequence[int], steering: FlowPlan) -> int:
    return openflow.replace(bridge, uplink_ports, FlowPlan(*steering))


@privileged.entrypoint
def renew_flows(bridge: str, uplink_ports: Sequence[int], expected: int) -> bool:
    return openflow.renew(bridge, uplink_ports, expected)


@privileged.entrypoint
def pass_ports(bridge: str, seconds: dict[int, int]) -> list[int]:
    return openflow.pass_ports(bridge, seconds)
