"""Classic BPF, for sockets' filters. A jump counts the instructions that it skips."""

import struct

# What the kernel knows of a packet, at offsets that are not in it.
PACKET_TYPE, RANDOM, FIND_ATTRIBUTE = (0xFFFF_F000 + each for each in (4, 56, 12))
WHOLE = 0xFFFF_FFFF


def _instruction(code: int, value: int, if_so: int = 0, if_not: int = 0) -> bytes:
    return struct.pack("HBBI", code, if_so, if_not, value)


def load(offset: int) -> bytes:
    return _instruction(0x20, offset)


def load_short(offset: int) -> bytes:
    return _instruction(0x28, offset)


def load_byte(offset: int) -> bytes:
    return _instruction(0x30, offset)


def load_attribute(start: int, kind: int) -> bytes:
    """The first word of a netlink attribute, which must be there."""
    search = _instruction(0x00, start) + _instruction(0x01, kind) + load(FIND_ATTRIBUTE)
    return search + _instruction(0x07, 0) + _instruction(0x40, 4)


def keep(length: int = WHOLE) -> bytes:
    return _instruction(0x06, length)


DROP = keep(0)


def drop_unless(value: int) -> bytes:
    return _instruction(0x15, value, if_so=1) + DROP


def drop_unless_any(bits: int) -> bytes:
    return _instruction(0x45, bits, if_so=1) + DROP


def when(value: int, then: bytes) -> bytes:
    """``then`` is short, and ends the program."""
    return _instruction(0x15, value, if_not=len(then) // 8) + then


def keep_within(first: int, last: int, length: int = WHOLE) -> bytes:
    tests = _instruction(0x35, first, if_not=2) + _instruction(0x25, last, if_so=1)
    return tests + keep(length)
