"""Hellos on the wire: a msgpack map, so that a later release can add fields."""

import functools
from enum import IntEnum
from typing import Any

import msgpack

from l3_route_agent.model.peers import Hello

# IEEE 802 leaves it to local use. No router forwards it, so no tenant can send one.
ETHERTYPE = 0x88B5
_MARK = b"l3ra"


@functools.lru_cache(maxsize=4096)
def encode(hello: tuple[Any, ...]) -> bytes:
    return _MARK + bytes(msgpack.packb(Hello(*hello)._asdict()))


@functools.lru_cache(maxsize=4096)
def decode(data: bytes) -> Hello | None:
    """None for what is no hello."""
    try:
        fields = msgpack.unpackb(data.removeprefix(_MARK), use_list=False)
    except ValueError:
        return None
    if not (data.startswith(_MARK) and isinstance(fields, dict)):
        return None
    hello = Hello(**{name: fields[name] for name in fields.keys() & Hello._fields})
    kinds = (int if isinstance(each, IntEnum) else type(each) for each in Hello())
    is_typed = all(map(isinstance, hello, kinds)) and all(
        isinstance(each, bytes) for each in hello.dead_nexthops
    )
    return hello if is_typed else None
