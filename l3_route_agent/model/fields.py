"""Reads untrusted values. Each ValueError is safe to log."""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

_ESCAPER = reprlib.Repr()
_ESCAPER.maxstring = 60
quote = _ESCAPER.repr
# Ours, not the server's: why an object cannot work on this node.
OBSTACLE_KEY = "l3_route_agent_obstacle"

T = TypeVar("T")


def field(raw: Mapping[str, Any], key: str, parse: Callable[[Any], T]) -> T:
    value = raw.get(key)
    try:
        return parse(value)
    except ValueError as error:
        if value is None:
            raise ValueError(f"{key} is missing") from None
        raise ValueError(f"{key} {quote(value)} {error}") from None


def refuse_if_hindered(raw: Mapping[str, Any]) -> None:
    if OBSTACLE_KEY in raw and (obstacle := field(raw, OBSTACLE_KEY, as_optional_text)):
        raise ValueError(obstacle if obstacle.isprintable() else repr(obstacle))


def as_mapping(value: object) -> Mapping[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{quote(value)} is not an object")
    return value


def as_sequence(value: object) -> Sequence[Any]:
    if value is None:
        return ()
    if not isinstance(value, list | tuple | set):
        raise ValueError("is not a list")
    return tuple(value)


def as_text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("is not text")
    return value


def true_unless_false(value: object) -> bool:
    if value is not None and not isinstance(value, bool):
        raise ValueError("is neither true nor false")
    return value is not False


def as_optional_text(value: object) -> str | None:
    return None if value is None else as_text(value) or None
