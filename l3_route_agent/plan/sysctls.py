"""Which sysctls to write."""

from collections.abc import Iterable, Mapping

from l3_route_agent.model.desired import ALL_FORWARDING_SYSCTL, ALL_REVERSE_PATH_SYSCTL
from l3_route_agent.model.kernel import Observed

_STRICT, _LOOSE = 1, 2


def loosened(names: Iterable[str], observed: Observed) -> dict[str, int]:
    """Of the reverse path filters that are on. The higher of two settings counts."""
    general = observed.sysctls.get(ALL_REVERSE_PATH_SYSCTL, 0)
    return {
        name: _LOOSE
        for name in names
        if max(general, observed.sysctls.get(name, 0)) == _STRICT
    }


def plan_sysctls(wanted: Mapping[str, int], observed: Observed) -> dict[str, int]:
    """A sysctl that does not exist is skipped: its device is away, or lacks IPv6."""
    changes = {
        name: value
        for name, value in wanted.items()
        if observed.sysctls.get(name, value) != value
    }
    if changes.get(ALL_FORWARDING_SYSCTL):
        # That turns it on for each device too, so the exceptions come after it.
        for name in observed.sysctls:
            if name.endswith("/forwarding") and wanted.get(name) == 0:
                changes.pop(name, None)
                changes[name] = 0
    return changes
