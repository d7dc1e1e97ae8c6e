"""Assertions on who reaches whom, and from which source address."""

from functional.sandbox import probes
from functional.sandbox.waiting import wait_until

# Ten datagrams go unanswered in this time.
_SILENCE = 1


class ConnectivityAssertions:
    """Each assertion waits for its state, since routers change in the background.

    `at` is the address to call; by default, the server's first of that `version`.
    `source` is the client's address to call from; by default, its kernel chooses.
    """

    connectivity_timeout = 30

    def assertReaches(
        self,
        client,
        server,
        *,
        at=None,
        version=4,
        as_source=None,
        source="",
        protocols=("udp", "tcp"),
        timeout=None,
    ):
        at = at or server.address(version)
        timeout = self.connectivity_timeout if timeout is None else timeout
        for protocol in protocols:
            _wait_for_path(client, server, at, protocol, source, as_source, timeout)

    def assertCutOff(self, client, server, *, at=None, version=4, timeout=None):
        """The client gets no answer from the server."""
        at = at or server.address(version)
        wait_until(
            lambda: probes.source_seen(client, server, at, timeout=_SILENCE) is None,
            f"{client} to be cut off from {server} at {at}",
            self.connectivity_timeout if timeout is None else timeout,
        )

    def assertNothingArrives(self, client, server, *, at=None, version=4, timeout=None):
        """Stricter than being cut off: not even the request is delivered."""
        at = at or server.address(version)
        wait_until(
            lambda: (
                probes.udp_exchange(client, server, at, timeout=_SILENCE)[0] is None
            ),
            f"nothing from {client} to arrive at {server} through {at}",
            self.connectivity_timeout if timeout is None else timeout,
        )


def _wait_for_path(client, server, at, protocol, source, as_source, timeout):
    seen = None
    # A probe that is the only one must outlast a stall of the machine.
    patience = 1 if timeout else 5

    def reached():
        nonlocal seen
        seen = probes.source_seen(client, server, at, protocol, patience, source)
        return seen is not None and as_source in (None, seen)

    def description():
        outcome = f"it was seen as {seen}" if seen else "no answer came"
        return (
            f"{client} to reach {server} at {at} over {protocol} "
            f"as {as_source or 'any source'}; {outcome}"
        )

    wait_until(reached, description, timeout)
