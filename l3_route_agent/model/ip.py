"""Addresses as packed bytes: what netlink carries, and far cheaper than ipaddress."""

import socket
from collections.abc import Iterable
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")


class Prefix(NamedTuple):
    network: bytes
    length: int

    def __str__(self) -> str:
        return f"{show(self.network)}/{self.length}"


DEFAULT_V4 = Prefix(bytes(4), 0)
DEFAULT_V6 = Prefix(bytes(16), 0)


def version(address: bytes) -> int:
    return 4 if len(address) == 4 else 6


def family(address: bytes) -> int:
    if len(address) == 4:
        return socket.AF_INET
    if len(address) == 16:
        return socket.AF_INET6
    raise ValueError(f"an IP address has 4 or 16 bytes, not {len(address)}")


def show(address: bytes) -> str:
    return socket.inet_ntop(family(address), address)


def parse_address(text: object) -> bytes:
    if not isinstance(text, str):
        raise ValueError("is missing" if text is None else "is not text")
    try:
        return socket.inet_pton(
            socket.AF_INET6 if ":" in text else socket.AF_INET, text
        )
    except (OSError, ValueError):
        raise ValueError("is not an IP address") from None


def parse_unicast_v4(text: object) -> bytes:
    address = parse_address(text)
    if len(address) != 4 or address[0] in (0, 127) or 224 <= address[0] < 240:
        raise ValueError("is not a unicast IPv4 address")
    return address


def parse_prefix(text: object) -> Prefix:
    if not isinstance(text, str):
        raise ValueError("is missing" if text is None else "is not text")
    address_text, slash, digits = text.partition("/")
    address = parse_address(address_text)
    if not slash:
        return host_prefix(address)
    length = _LENGTHS.get(digits.lstrip("0") or digits[:1])
    if length is None or length > len(address) * 8:
        raise ValueError("has an impossible prefix length")
    prefix = prefix_of(address, length)
    if prefix.network != address:
        raise ValueError(f"has host bits set (its network is {prefix})")
    return prefix


# The API also takes a netmask.
_LENGTHS = {str(length): length for length in range(129)} | {
    show((2**32 - 2 ** (32 - length)).to_bytes(4)): length for length in range(1, 33)
}


def host_prefix(address: bytes) -> Prefix:
    return Prefix(address, len(address) * 8)


def prefix_of(address: bytes, length: int) -> Prefix:
    host_bits = len(address) * 8 - length
    network = int.from_bytes(address) >> host_bits << host_bits
    return Prefix(network.to_bytes(len(address)), length)


def contains(prefix: Prefix, address: bytes) -> bool:
    same_family = len(address) == len(prefix.network)
    return same_family and prefix_of(address, prefix.length) == prefix


def link_local_v6(mac: bytes) -> bytes:
    interface_id = bytes([mac[0] ^ 2]) + mac[1:3] + b"\xff\xfe" + mac[3:]
    return b"\xfe\x80" + bytes(6) + interface_id


def is_link_local_v6(address: bytes) -> bool:
    return len(address) == 16 and address[0] == 0xFE and address[1] & 0xC0 == 0x80


def is_multicast(address: bytes) -> bool:
    return address[0] >= (224 if len(address) == 4 else 255)


def is_made_from_mac(address: bytes) -> bool:
    """Whether it is a link-local address such as the kernel gives each device."""
    return address[:8] + address[11:13] == b"\xfe\x80" + bytes(6) + b"\xff\xfe"


class PrefixTable(Generic[T]):
    """Longest-prefix match, at one dictionary look-up per length in use."""

    def __init__(self, entries: Iterable[tuple[Prefix, T]]) -> None:
        # By address size and host bits: the value for each network, as a number.
        tables: dict[tuple[int, int], dict[int, T]] = {}
        for (network, length), value in entries:
            host_bits = len(network) * 8 - length
            table = tables.setdefault((len(network), host_bits), {})
            table[int.from_bytes(network) >> host_bits] = value
        self._tables = [(*shape, tables[shape]) for shape in sorted(tables)]

    def covering(self, prefix: Prefix) -> T | None:
        """The longest match for a whole prefix."""
        return self.get(prefix.network, len(prefix.network) * 8 - prefix.length)

    def get(self, address: bytes, least_host_bits: int = 0) -> T | None:
        number = int.from_bytes(address)
        for size, host_bits, table in self._tables:
            if size == len(address) and host_bits >= least_host_bits:
                value = table.get(number >> host_bits)
                if value is not None:
                    return value
        return None
