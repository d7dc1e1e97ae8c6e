"""What to change in our nftables table."""

from typing import Any, NamedTuple

from l3_route_agent.model.kernel import Elements, Observed
from l3_route_agent.model.nat import ADDRESS_SETS


class TableChange(NamedTuple):
    """One transaction: make the table anew or empty some sets, delete, then add."""

    rebuild: bool
    flush: list[str]
    delete: dict[str, list[Any]]
    add: Elements

    def __str__(self) -> str:
        if self.rebuild:
            return "the nftables table"
        return "nftables " + ", ".join(sorted({*self.flush, *self.delete, *self.add}))


def plan_table(elements: Elements, observed: Observed) -> TableChange | None:
    if observed.elements is None or not observed.rules_intact:
        return TableChange(True, [], {}, elements)
    change = TableChange(False, [], {}, {})
    for name, wanted in elements.items():
        live = observed.elements[name]
        if live == wanted:
            continue
        if name in ADDRESS_SETS:
            differing = {key for key, _ in live.items() ^ wanted.items()}
            change.delete[name] = [key for key in differing if key in live]
            change.add[name] = {key: wanted[key] for key in differing if key in wanted}
        else:
            # Deleting by key would make nft text of a device name from the kernel.
            change.flush.append(name)
            change.add[name] = wanted
    return change if change.add else None
