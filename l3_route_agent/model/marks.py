"""Every bit that we use of a packet's mark, and of a connection's."""

# iptables sets these in a packet, and our rules act only on packets that carry them.
DNAT = 0x4000_0000
SNAT = 0x2000_0000
FORWARD = 0x1000_0000
# In both. Stock keeps its scopes in the upper half, too.
SCOPE = 0x0FFF_0000
# In a connection: it did not come in from outside.
BEGAN_INSIDE = 0x0000_8000
# In a connection: the numbers of the legs for its requests, and for its replies.
ONWARD, BACK = 0x0000_007F, 0x0000_3F80
# In a packet, beside those of them that route it. Neutron's own marks share the
# lower half, and matter only to a connection's first packet.
PINNED = 0x0000_4000
# In a packet: its connection has only just begun.
EARLY = 0x0000_8000
LOWER_HALF = 0x0000_FFFF

PIN_NUMBERS = range(1, ONWARD + 1)


def both_ways(number: int) -> int:
    return number | number << ONWARD.bit_length()
