"""Builds what the kernel might be found to hold."""

from l3_route_agent.model.kernel import Observed

_NOTHING = Observed({}, {}, frozenset(), {}, [], None, True, True, b"", {}, {})


def holding(routes=(), addresses=(), **fields):
    return _NOTHING._replace(
        routes=list(routes), addresses=dict.fromkeys(addresses, True), **fields
    )
