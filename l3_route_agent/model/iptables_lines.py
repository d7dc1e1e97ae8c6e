"""One table of iptables, as the lines that iptables-save prints."""

import re
from collections.abc import Sequence

_METERING = "neutron-meter"
_METERING_JUMP = re.compile(rf"-A (?!{_METERING})\S+ .*-j {_METERING}-\S+")
_TABLE = re.compile(r"^\*(\w+)$.*?^COMMIT$", re.MULTILINE | re.DOTALL)
_PLAIN_JUMP = re.compile(r"-A \S+ -j (\S+)")


def by_table(saved: str) -> dict[str, list[str]]:
    return {each[1]: each[0].split("\n") for each in _TABLE.finditer(saved)}


def is_in_use(old: Sequence[str], new: Sequence[str], prefix: str) -> bool:
    """Whether the table has chains with that prefix, or is about to gain a rule."""
    return any(each.startswith(f":{prefix}-") for each in old) or any(
        each.startswith("-A ") for each in set(new).difference(old)
    )


def after_metering(lines: Sequence[str], prefix: str) -> list[str]:
    """Puts the metering agent's jumps before those to the chains with that prefix.

    Each of Neutron's managers puts its own first. A firewall's ACCEPT is in the L3
    agent's, and would leave nothing to count.
    """
    ordered = list(lines)
    for jump in filter(_METERING_JUMP.fullmatch, lines):
        if (ours := jump.replace(_METERING, prefix)) in ordered:
            ordered.remove(jump)
            ordered.insert(ordered.index(ours), jump)
    return ordered


def without_idle_jumps(lines: Sequence[str], prefix: str) -> list[str]:
    """Leaves out each plain jump to an empty chain with that prefix.

    iptables-nft does not hook a built-in chain that has never had a rule.
    """
    used = {each.split(" ", 2)[1] for each in lines if each.startswith("-A ")}
    kept = [
        each
        for each in lines
        if not (jump := _PLAIN_JUMP.fullmatch(each))
        or not jump[1].startswith(f"{prefix}-")
        or jump[1] in used
    ]
    return kept if len(kept) == len(lines) else without_idle_jumps(kept, prefix)
