"""What a port's automatic floating IP needs next, and what its owner is told. Pure."""

import dataclasses
import enum

# Ours for as long as it says this, so a user keeps an address by changing it.
DESCRIPTION = "Automatic: released with its port"


class Stage(enum.StrEnum):
    WAITING = "waiting"
    ASSIGNED = "assigned"
    # Stored before the deletion, so that nobody takes the address over meanwhile.
    RELEASING = "releasing"


class Action(enum.Enum):
    ALLOCATE = enum.auto()
    RELEASE = enum.auto()
    FORGET = enum.auto()


@dataclasses.dataclass(frozen=True)
class Claim:
    """What is stored for a port."""

    stage: Stage = Stage.WAITING
    enabled: bool = True
    floatingip_id: str | None = None


@dataclasses.dataclass(frozen=True)
class Address:
    """The floating IP that a claim names, as it is now."""

    port_id: str | None
    description: str
    # Its port still has the fixed address that it leads to.
    has_target: bool = True


@dataclasses.dataclass(frozen=True)
class Facts:
    port_id: str
    is_vm: bool
    # The setting of the port's network.
    floating_network_id: str | None
    # A floating IP that is not ours, or a port forward.
    has_own_address: bool
    claim: Claim | None
    address: Address | None


def next_step(facts: Facts) -> Claim | Action | None:
    """A claim is one to store. None means that all is as it should be."""
    claim, address = facts.claim, facts.address
    is_offered = facts.is_vm and facts.floating_network_id is not None
    if claim is None:
        return Claim() if is_offered else None
    if claim.stage is Stage.RELEASING:
        return Action.RELEASE if address else Claim(enabled=claim.enabled)
    is_wanted = claim.enabled and not facts.has_own_address
    if claim.stage is Stage.WAITING:
        if not is_offered:
            # A VM that was taken off the outside network stays so while attached.
            return Action.FORGET if claim.enabled or not facts.is_vm else None
        return Action.ALLOCATE if is_wanted else None
    if address is None or address.port_id is None:
        # Its user has taken the VM off the outside network, which must not be undone.
        return Claim(enabled=False)
    if (address.port_id, address.description) != (facts.port_id, DESCRIPTION):
        return Claim(enabled=claim.enabled)
    if facts.is_vm and is_wanted and address.has_target:
        return None
    return dataclasses.replace(claim, stage=Stage.RELEASING)


def status(facts: Facts, reason: str | None) -> tuple[str, str | None]:
    """``reason`` is why the last attempt failed."""
    claim = facts.claim or Claim()
    if claim.stage is Stage.ASSIGNED and next_step(facts) is None:
        return "ASSIGNED", None
    if facts.has_own_address:
        return "REPLACED", "The port has a floating IP or a forward of its own."
    if not claim.enabled:
        return "DISABLED", "A user turned it off, or removed its address."
    return "PENDING", reason or "The server has yet to allocate an address."
