"""The flows that take an ARP request or a solicitation to one router only.

All hang on one entry flow, which expires unless it is renewed. That ends in NORMAL
whatever the tables behind it do, so that a miss there is ordinary switching.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from l3_route_agent.model import ip
from l3_route_agent.model.router import Port, Router

COOKIE = 0x6C33_726F_7574_6531
# OVS notices an expiry up to a second late.
ENTRY_SECONDS = 8
UNTAGGED = 0

ENTRY_TABLE, _REQUESTS_TABLE, _TARGETS_TABLE = 0, 1, 2
_REQUEST = {4: "arp", 6: "icmp6,icmp_type=135,icmp_code=0"}
_INTERFACE_ID_MASK = "::ffff:ffff:ffff:ffff"


class Target(NamedTuple):
    vlan: int
    address: bytes
    # Empty for a standby's address, and one that two routers claim: all must hear.
    mac: bytes


class FlowPlan(NamedTuple):
    targets: Sequence[Target]
    # (VLAN, IP version): there, a request for any other address stays out.
    closed: Sequence[tuple[int, int]]


class Tenant(NamedTuple):
    router: Router
    # A standby's addresses pass as on any switch: it may be active before we know.
    steered: bool = True


def plan_steering(
    tenants: Iterable[Tenant], vlans: Mapping[str, int], close: Iterable[int]
) -> FlowPlan:
    """``vlans`` has, by port id, the ports that one bridge leads to."""
    owners: dict[tuple[int, bytes], bytes] = {}
    external = set()
    for router, steered in tenants:
        for port in (port for port in router.ports if port.id in vlans):
            addresses = [fixed.address for fixed in port.fixed_ips]
            if port in router.gateways:
                external.add(vlans[port.id])
                every = router.floating_addresses.values()
                addresses += (a for a in every if router.owner_of(a) is port)
            for address in (*addresses, _self_made(port)):
                key = vlans[port.id], address
                if owners.setdefault(key, port.mac) != port.mac or not steered:
                    owners[key] = b""
    return FlowPlan(
        [
            Target(*key, mac)
            for key, mac in sorted(owners.items())
            if key[0] in external
        ],
        sorted((vlan, version) for version in close for vlan in external),
    )


def _self_made(port: Port) -> bytes:
    """Stands for the link-local and SLAAC addresses that the kernel makes of a MAC."""
    return bytes(8) + ip.link_local_v6(port.mac)[8:]


def entry_flows(uplink_ports: Iterable[int]) -> list[str]:
    return [
        f"cookie={COOKIE:#x},priority=1,hard_timeout={ENTRY_SECONDS},in_port={port:d},"
        f"actions=resubmit(,{_REQUESTS_TABLE}),NORMAL"
        for port in uplink_ports
    ]


def tables(steering: FlowPlan) -> list[str]:
    flows = [
        f"table={_REQUESTS_TABLE},{match},actions=resubmit(,{_TARGETS_TABLE})"
        for match in (*_arp_questions(), _REQUEST[6])
    ]
    for vlan, address, mac in steering.targets:
        # "drop" only ends this table.
        action = f"mod_dl_dst:{mac.hex(':')}" if mac else "drop"
        priority, match = 3, f"arp_tpa={ip.show(address)}"
        if ip.version(address) == 6:
            match = f"nd_target={ip.show(address)}"
            if not any(address[:8]):
                priority, match = 2, f"{match}/{_INTERFACE_ID_MASK}"
        flows.append(
            f"table={_TARGETS_TABLE},priority={priority},{_on(vlan)},"
            f"{_REQUEST[ip.version(address)]},{match},actions={action}"
        )
    # The host's own addresses are on LOCAL, and must not depend on what we know.
    flows += (
        f"table={_TARGETS_TABLE},priority=1,{_on(vlan)},{_REQUEST[version]},"
        "actions=LOCAL,exit"
        for vlan, version in steering.closed
    )
    return [f"cookie={COOKIE:#x},{flow}" for flow in flows]


def _arp_questions() -> Iterator[str]:
    """Requests that are not gratuitous. OVS cannot compare two fields, but by bits."""
    for position in range(32):
        bit = ip.show((1 << position).to_bytes(4))
        for sender, target in ((bit, "0.0.0.0"), ("0.0.0.0", bit)):
            yield f"arp,arp_op=1,arp_spa={sender}/{bit},arp_tpa={target}/{bit}"


def _on(vlan: int) -> str:
    return f"vlan_tci={vlan:#06x}/0x0fff"
