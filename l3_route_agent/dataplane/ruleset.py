"""Our nftables table as text. Rules never change; set elements do.

Only numbers, packed addresses and checked device names become text here.
"""

import socket
from collections.abc import Iterable

from l3_route_agent.dataplane import pin_rules
from l3_route_agent.dataplane.set_types import SCHEMAS
from l3_route_agent.model import forwards, ip, marks, nat, reach
from l3_route_agent.model.kernel import RuleOptions
from l3_route_agent.model.nat import Set
from l3_route_agent.plan.nat import TableChange

TABLE = "l3_route_agent"
_OURS = f"inet {TABLE}"
REFUSED = "refused_connections"
_CONNECTIONS_PER_LIST = 50


def deletion(family: str) -> str:
    # Declaring it first makes the deletion succeed whether or not it exists.
    return f"table {family} {TABLE}\ndelete table {family} {TABLE}\n"


# Before DNAT and after SNAT, where packets have the floating address.
_COUNTING_CHAINS = """
chain count_arriving {
    type filter hook prerouting priority -155;
    ip daddr @count_received
}
chain count_leaving {
    type filter hook postrouting priority 120;
    ip saddr @count_sent
}
"""


# keepalived runs this as it gives up the active role.
ENTER_STANDBY = f"nft add element {_OURS} {Set.STANDBY} '{{ ipv4, ipv6 }}'"

# A standby must send and forward nothing, whether or not an agent runs. keepalived
# advertises before it adds an address, by VRRP or within AH, so a failover waits for no
# program. As it stops, it advertises priority 0 before it removes one.
# A port with no link-local address sends multicast reports with no source.
_QUIET_CHAINS = """
chain deafen_standby {
    type filter hook prerouting priority -310;
    meta nfproto @standby iifname != "ha-*" iifname != "lo" drop
}
chain enter_standby {
    add @standby { ipv4 } add @standby { ipv6 }
}
chain quiet_standby {
    type filter hook output priority 0;
    oifname "ha-*" ip protocol 112 @nh,176,8 0 goto enter_standby
    oifname "ha-*" ip protocol 51 @nh,368,8 0 goto enter_standby
    oifname "ha-*" meta l4proto 112 delete @standby { ipv4 } delete @standby { ipv6 }
    oifname "ha-*" meta l4proto 51 delete @standby { ipv4 } delete @standby { ipv6 }
    meta nfproto @standby oifname != "ha-*" oifname != "lo" drop
    ip6 saddr :: icmpv6 type mld2-listener-report drop
    ip6 saddr :: icmpv6 type 131-132 drop
}
"""


def _quiet_arp(vrrp_subnet: tuple[bytes, int]) -> str:
    """A standby has our routes, and would resolve their nexthops for a flooded packet.

    It would do so from the only address that it has.
    """
    network, length = vrrp_subnet
    return f"""{deletion("arp")}table arp {TABLE} {{
chain quiet_standby {{
    type filter hook output priority 0;
    oifname != "ha-*" arp saddr ip {socket.inet_ntoa(network)}/{length:d} drop
}}
}}"""


def _cap(most: int, way_out: str) -> str:
    """`ct count` walks its list for each new connection, so there are many short ones.

    Connections are dealt out to them in turn, by their first packets alone. It leaves
    closed TCP ones out. So those stay only 10 s, and in that time each side may begin
    ``most``. A scan from outside then uses up none of the VMs' rate.
    """
    lists = -(-most // _CONNECTIONS_PER_LIST)
    count = f"numgen inc mod {lists:d} ct count over {most // lists:d}"
    rate = f"limit rate over {3 * most:d}/minute burst {-(-most // 2):d} packets"
    return f"""
counter {REFUSED} {{}}
ct timeout closed_ip {{ protocol tcp; l3proto ip; policy = {{ time_wait: 10 }}; }}
ct timeout closed_ip6 {{ protocol tcp; l3proto ip6; policy = {{ time_wait: 10 }}; }}
set connections {{ typeof numgen inc mod 2; size {2 * lists:d}; flags dynamic; }}
chain cap_connections {{
    type filter hook prerouting priority -190;
    ct state invalid,untracked accept
    ct status & confirmed != 0 accept
    iifname "ha-*" accept
    iifname "lo" accept
    meta l4proto tcp iifname "{way_out}" {rate} counter name {REFUSED} drop
    meta l4proto tcp iifname != "{way_out}" {rate} counter name {REFUSED} drop
    meta l4proto tcp meta nfproto ipv4 ct timeout set "closed_ip"
    meta l4proto tcp meta nfproto ipv6 ct timeout set "closed_ip6"
    add @connections {{ {count} }} counter name {REFUSED} drop
}}"""


def _if_marked(bit: int, also_clear: int = 0) -> str:
    keep = ~(bit | also_clear) & 0xFFFF_FFFF
    return f"meta mark & {bit:#x} == 0 accept; meta mark set meta mark & {keep:#x}"


def _chains(options: RuleOptions) -> str:
    scope = f"meta mark & {marks.SCOPE:#x}"
    stored_scope = f"ct mark & {marks.SCOPE:#x}"
    flags = "fully-random" if options.random_fully else ""
    # A distributed router translates a floating IP only as it comes from outside.
    inbound = 'iifname "rfp-*" ' if options.distributed else ""
    marked = _if_marked(marks.DNAT)
    dnat = f"{marked}; {inbound}dnat ip to ip daddr map @floating_to_fixed"
    dnat += "; ip daddr @forwarded goto translate_forwarded"
    block = f"(th dport & {0x1_0000 - forwards.BLOCK:#x})"
    # mark_scope needs no bit. It runs before iptables' marking, which overrides it,
    # and covers the moment when a starting stock agent filters but does not yet mark.
    # A packet that iptables itself translated reaches guard_scope with the DNAT mark.
    # guard_scope marks again before it drops: for a moment at takeover, stock's
    # marks, which may number the scopes differently, still override ours.
    # NAT skips an invalid packet, such as the FIN of a connection that has expired.
    # It also skips a reply, even to a host inside whose address is routed outside.
    # Only DNAT of an address hides a reply's source. To avoid a clash, the kernel may
    # change a port, which counts as SNAT, or an ICMP id, which counts as DNAT. So does
    # changing a port back, for a connection that a helper such as TFTP's expects.
    # The guards ask their maps by mapping: before Linux 6.5, a map is not a set.
    way_out = "rfp-*" if options.distributed else "qg-*"
    leaking_reply = (
        f'ct direction reply oifname "{way_out}" '
        f"ct mark & {marks.BEGAN_INSIDE:#x} != 0 meta nfproto ipv4 rt ipsec missing"
    )
    mark_again = f"""meta mark set meta nfproto . iifname map @port_scope
    {inbound}meta mark set ct original ip daddr map @crossing_floating
    iifname "qg-*" meta mark set meta mark | {options.ingress_mark:#x}"""
    store_scope = f"""iifname "{way_out}" ct mark set {scope}
    iifname != "{way_out}" ct mark set {scope} | {marks.BEGAN_INSIDE:#x}"""
    judge_request = f"""ct direction reply accept
    oifname "{way_out}" jump guard_exit
    {store_scope}"""
    optional = ""
    if options.pins:
        # Pins take the place of a packet's scope, before it is routed and after.
        judge_request = f"""ct direction reply goto pin_reply
    ct mark & {marks.ONWARD | marks.BACK:#x} == 0 jump store_scope
    jump pin_request
    jump mark_again
    oifname "{way_out}" jump guard_exit"""
        optional = f"""{pin_rules.chains(options.several_gateways)}
chain mark_again {{ {mark_again}; }}
chain store_scope {{ jump mark_again; {store_scope}; }}"""
    is_routed = f"{scope} @routed_scope"
    snat = f"""snat ip to ip saddr map @fixed_to_floating {flags}
    oifname "qg-*" {is_routed} accept
    oifname "qg-*" snat ip to meta nfproto map @gateway_source {flags}"""
    guard_gateways = may_cross = prefer_owner = ""
    if options.several_gateways:
        is_routed = f"oifname . {scope} @routed_exits"
        snat = f"""oifname != "qg-*" snat ip to ip saddr map @fixed_to_floating {flags}
    snat ip to oifname . ip saddr map @floating_sources {flags}
    {is_routed} accept
    snat ip to oifname map @gateway_sources {flags}"""
        # The router is no way from one provider to another. And a connection that
        # needed no SNAT on one gateway may have fallen back on another.
        guard_gateways = """iifname "qg-*" ct status & dnat == 0 drop
    ct status & (confirmed | snat) == confirmed jump guard_untranslated"""
        may_cross = "oifname . ip saddr @crossing_exits accept"
        prefer_owner = 'iifname != "qg-*" meta mark set ip saddr map @floating_pins'
        optional += f"""
chain guard_untranslated {{
    rt ipsec exists return
    {is_routed} return
    ip saddr set meta nfproto map @gateway_source drop
}}"""
    return f"""{optional}
chain mark_scope {{
    type filter hook prerouting priority -160;
    {inbound}meta mark set ip daddr map @crossing_floating accept
    ct direction reply {stored_scope} != 0 meta mark set {stored_scope} accept
    meta mark set meta nfproto . iifname map @port_scope
}}
chain guard_invalid {{
    rt ipsec exists return
    ip saddr set ip saddr map @fixed_to_floating drop
    {is_routed} return
    ip saddr set meta nfproto map @gateway_source drop
}}
chain guard_reply {{
    ct status & dnat == 0 drop
    ct original protocol != icmp return
    ip saddr set ct original ip daddr map @floating_to_fixed return
    ip saddr set ct original ip daddr map @forwarded_icmp return
    drop
}}
chain guard_exit {{
    ct state invalid jump guard_invalid
    {guard_gateways}
    ip daddr {ip.show(reach.METADATA)} ip daddr != @routed_outside drop
    ct status expected ct status snat iifname != "{way_out}" return
    ct status dnat ip daddr != @routed_outside drop
}}
chain guard_scope {{
    type filter hook forward priority 10;
    {_if_marked(marks.FORWARD, also_clear=marks.DNAT)}
    {leaking_reply} iifname @hidden_ports jump guard_reply
    {judge_request}
    meta nfproto . oifname . {scope} @allowed_exits accept
    {may_cross}
    ip saddr @crossing_fixed oifname @outer_ports accept
    ct status expected accept
    ct status dnat ct original ip daddr @forwarded accept
    meta nfproto . oifname != @guarded_exits accept
    {mark_again}
    meta nfproto . oifname . {scope} != @allowed_exits drop
}}
chain mark_local {{
    type filter hook input priority 10;
    iifname @hidden_ports ct direction original \\
        ct mark set ct mark | {marks.BEGAN_INSIDE:#x}
    {pin_rules.FOR_LOCAL * options.pins}
}}
chain guard_local {{
    type filter hook output priority 10;
    {leaking_reply} drop
}}
chain translate_forwarded {{
    meta l4proto icmp dnat ip to ip daddr map @forwarded_icmp
    dnat ip to ip daddr . meta l4proto . th dport map @forwarded_ports
    dnat ip to ip daddr . meta l4proto . {block} map @forwarded_blocks
}}
chain translate_arriving {{
    type nat hook prerouting priority -90;
    {dnat}
    {prefer_owner}
}}
chain translate_local {{
    type nat hook output priority -90;
    {dnat}
}}
chain translate_leaving {{
    type nat hook postrouting priority 110;
    {_if_marked(marks.SNAT)}
    {snat}
    ct status dnat meta mark & 0xffff != {options.ingress_mark:#x} \\
        snat ip to meta nfproto map @hairpin_source {flags}
}}
{_COUNTING_CHAINS if options.count_floating_ips else ""}
{_cap(options.most_connections, way_out) if options.most_connections else ""}
{_QUIET_CHAINS if options.vrrp_subnet else ""}"""


def render(change: TableChange, options: RuleOptions) -> str:
    for name in (*change.flush, *change.delete, *change.add):
        if name not in SCHEMAS:
            raise ValueError(f"{name!r} is not one of our sets")
    lines = []
    if change.rebuild:
        sets = "\n".join(
            SCHEMAS[name].declare(name, options.count_floating_ips)
            for name in nat.sets_for(options)
        )
        lines.append(f"{deletion('inet')}table {_OURS} {{\n{sets}{_chains(options)}}}")
        if options.vrrp_subnet:
            lines.append(_quiet_arp(options.vrrp_subnet))
    for name in change.flush:
        lines.append(f"flush {'map' if SCHEMAS[name].value else 'set'} {_OURS} {name}")
    for name, keys in change.delete.items():
        if keys:
            lines.append(_elements("delete", name, map(SCHEMAS[name].key.show, keys)))
    for name, elements in change.add.items():
        if elements:
            shown = map(SCHEMAS[name].show_element, elements, elements.values())
            lines.append(_elements("add", name, shown))
    return "\n".join(lines) + "\n"


def _elements(verb: str, name: str, shown: Iterable[str]) -> str:
    return f"{verb} element {_OURS} {name} {{ {', '.join(shown)} }}"
