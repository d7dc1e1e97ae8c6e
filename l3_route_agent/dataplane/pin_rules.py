"""The chains of our table that keep connections on their legs, and on their gateways.

nftables cannot combine two marks. So a leg's number is looked up into the packet's
mark, and copied to the connection's bit by bit, if it differs.
"""

from l3_route_agent.model import checks, marks

_SCOPE = f"{marks.SCOPE:#x}"
# Beyond the 120 s in which conntrack waits for the answer to a SYN.
_UNTRACKED_SECONDS = 150
_MOST_UNTRACKED = 262_144
# nft 1.0.6 cannot add a key of over 16 bytes, so IPv6 has its addresses' last 32 bits.
_ENDS = {4: "ip saddr . ip daddr", 6: "@nh,160,32 . @nh,288,32"}
# The kernel would answer a check's SYN-ACK with a reset, through any of the legs.
FOR_LOCAL = f"""ct direction original jump pin_to_sender
    ct state invalid tcp dport >= {checks.SOURCE_PORTS.start:d} drop"""


def _copy(name: str, field: int) -> str:
    bits = (1 << place for place in range(16) if field >> place & 1)
    copies = (f"meta mark & {b:#x} != 0 ct mark set ct mark | {b:#x}" for b in bits)
    return f"""
chain {name} {{
    meta mark & {field:#x} . ct mark & {field:#x} @same_pins return
    ct mark set ct mark & {~field & 0xFFFF_FFFF:#x}
    {"; ".join(copies)}
}}"""


def _routed_by(field: int) -> str:
    """The scope stays, for a stock agent that finds this table."""
    return f"meta mark set ct mark & {marks.SCOPE | field:#x} | {marks.PINNED:#x}"


def _untracked() -> str:
    """A TCP connection whose answers take another way is invalid to conntrack.

    That is so for all that a distributed router sends to another host.
    """
    maps, finds, notes = [], [], []
    for version, ends in _ENDS.items():
        flow, name = f"{ends} . tcp sport . tcp dport", f"untracked_v{version:d}"
        maps.append(
            f"map {name} {{ typeof {flow} : meta mark; flags dynamic, timeout; "
            f"timeout {_UNTRACKED_SECONDS:d}s; size {_MOST_UNTRACKED:d}; }}"
        )
        family = f"meta nfproto ipv{version:d}"
        finds.append(f"{family} meta mark set {flow} map @{name}")
        notes.append(f"{family} add @{name} {{ {flow} : meta mark }}")
    return (
        "\n".join(maps)
        + f"""
chain follow_untracked {{
    type filter hook prerouting priority -156;
    ct state & (invalid | new) == 0 accept
    meta l4proto != tcp accept
    tcp flags & syn == syn accept
    meta mark set {marks.PINNED:#x}
    {"; ".join(finds)}
}}
chain pin_untracked {{
    meta mark set meta mark & {marks.ONWARD:#x} | {marks.PINNED:#x}
    {"; ".join(notes)}
}}"""
    )


# A translated connection goes by the gateway that has its address, whenever it began.
# Its own leg comes first, if that is on this gateway.
_FOR_GATEWAYS = f"""
chain follow_own_leg {{
    meta mark set (meta mark & {marks.BACK:#x}) . (ct mark & {marks.ONWARD:#x}) \\
        map @own_leg_pins
    accept
}}
chain follow_owner {{
    ct direction reply ct status dnat ct mark & {marks.BEGAN_INSIDE:#x} == 0 \\
        meta mark set ct original ip daddr map @owner_pins accept
    ct direction original ct status & (snat | dnat) == snat \\
        ct mark & {marks.BEGAN_INSIDE:#x} != 0 \\
        meta mark set ct reply ip daddr map @owner_pins goto follow_own_leg
}}
chain guard_source {{
    type filter hook postrouting priority 130;
    oifname "qg-*" meta mark set ip saddr map @owner_pins \\
        oifname . meta mark & {marks.BACK:#x} @foreign_pins drop
}}"""


def chains(several_gateways: bool) -> str:
    """``guard_scope`` jumps to ``pin_request`` and ``pin_reply``.

    An early reply goes back even to a nexthop that counts as dead. It may answer the
    check by which another router would take that nexthop back.
    """

    def with_gateways(rule: str) -> str:
        return rule * several_gateways

    return f"""
{_copy("pin_onward", marks.ONWARD)}
{_copy("pin_back", marks.BACK)}
{with_gateways(_FOR_GATEWAYS)}
{_untracked()}
chain find_nexthop {{
    meta mark set 0
    meta mark set oifname . rt ip nexthop map @nexthop_pins_v4
    meta mark set oifname . rt ip6 nexthop map @nexthop_pins_v6
}}
chain pin_to_sender {{
    {with_gateways("meta mark set iifname map @gateway_pins goto pin_back")}
    meta mark set meta nfproto . iifname . ether saddr map @sender_pins goto pin_back
}}
chain pin_request {{
    jump pin_to_sender
    jump find_nexthop
    ct state invalid meta mark != 0 goto pin_untracked
    ct state != invalid goto pin_onward
}}
chain pin_reply {{
    {with_gateways('oifname "qg-*" accept')}
    jump find_nexthop
    meta mark != 0 jump pin_back
    accept
}}
chain follow_pin {{
    {with_gateways("jump follow_owner")}
    ct direction original {_routed_by(marks.ONWARD)} accept
    ct direction reply {_routed_by(marks.BACK)}
    ct mark & {marks.BACK:#x} != 0 ct status & assured == 0 \\
        meta mark set meta mark | {marks.EARLY:#x}
}}
chain follow_arriving {{
    type filter hook prerouting priority -80;
    ct mark & {_SCOPE} != 0 goto follow_pin
}}
chain follow_local {{
    type route hook output priority -80;
    ct mark & {marks.SCOPE | marks.BACK:#x} != 0 goto follow_pin
}}"""
