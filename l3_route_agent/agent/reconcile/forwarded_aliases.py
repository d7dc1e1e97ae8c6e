"""Aliases that port forwarding has put on a gateway, and that no payload lists yet."""

import time

from l3_route_agent.model import names
from l3_route_agent.model.kernel import Observed

# Longer than a payload that was fetched before a loan is likely to wait in the queue.
_GRACE_SECONDS = 30


class ForwardedAliases:
    """The caller holds the namespace's lock, but for ``addresses``."""

    def __init__(self) -> None:
        self._made_at: dict[bytes, float] = {}
        self._known: set[bytes] | None = None

    @property
    def addresses(self) -> frozenset[bytes]:
        return frozenset(self._made_at)

    def lend(self, address: bytes) -> None:
        self._made_at[address] = time.monotonic()

    def end(self, address: bytes) -> None:
        self._made_at.pop(address, None)

    def expect(self, present: set[bytes]) -> None:
        """For a lender that does not say what it adds: all that the next pass finds."""
        self._known = present if self._known is None else self._known

    def kept(self, observed: Observed) -> frozenset[bytes]:
        if self._known is not None:
            for device, address, length in observed.addresses:
                outside = device.startswith(names.GATEWAY_PREFIX)
                if outside and length == 32 and address not in self._known:
                    self.lend(address)
            self._known = None
        return self.addresses

    def review(self, listed: frozenset[bytes]) -> None:
        """From here on a new payload speaks for them, unless it may predate one."""
        recent = time.monotonic() - _GRACE_SECONDS
        self._made_at = {
            a: at for a, at in self._made_at.items() if at > recent and a not in listed
        }
