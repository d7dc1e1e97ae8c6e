"""Has OVSDB itself undo a port's move to the dead VLAN.

A transaction may begin by waiting for a row's value. The server then runs the rest
right after the write that ends the wait, as a rule before ovs-vswitchd has read that.
ovsdbapp has no such transactions. They end with our connection.
"""

import collections
import errno
import os
import time
from typing import Any, NamedTuple

from neutron_lib.plugins.ml2 import ovs_constants
from ovs import jsonrpc, poller, stream

from l3_route_agent.ovs.database import BridgeError, Endpoint

_DEAD = {"tag": ovs_constants.DEAD_VLAN_TAG}
# Each serves once, and the L2 agent may try again before we have sent the next.
_UNDOINGS = 2
# A report of roles waits for us.
_PATIENCE_SECONDS = 3


class Wiring(NamedTuple):
    # The id of its Port row.
    row: str
    tag: int
    ofport: int


class TagGuard:
    """For one thread. A Database has connected before, and so set up any TLS."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._connection: Any = None
        # By request.
        self._waiting: dict[object, Wiring] = {}

    def keep(self, wanted: set[Wiring]) -> list[Wiring]:
        """Guards just these. Returns those whose move has been undone since."""
        try:
            undone = self._await(self._transact())
            unwanted = [r for r, each in self._waiting.items() if each not in wanted]
            for request in unwanted:
                self._send(jsonrpc.Message.create_notify("cancel", [request]))
            counts = collections.Counter(self._waiting.values())
            for each in wanted:
                for _ in range(_UNDOINGS - counts[each]):
                    self._waiting[self._transact(*_undoing(each))] = each
            # Its answer comes once the server has taken all that went before.
            undone += self._await(self._transact())
            for request in unwanted:
                # ovsdb-server cancels without the answer that RFC 7047 promises.
                self._waiting.pop(request, None)
            return undone
        except BridgeError:
            self.close()
            raise

    def kill(self, wiring: Wiring) -> None:
        """Moves a port to the dead VLAN after all. It must no longer be guarded."""
        where = [_row(wiring), ["tag", "==", wiring.tag]]
        move = {"op": "update", "table": "Port", "where": where, "row": _DEAD}
        self._await(self._transact(move))

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection, self._waiting = None, {}

    def _transact(self, *operations: dict[str, Any]) -> object:
        request = jsonrpc.Message.create_request(
            "transact", ["Open_vSwitch", *operations]
        )
        self._send(request)
        return request.id

    def _send(self, message: Any) -> None:
        if not self._connection:
            opening = stream.Stream.open(self._endpoint.uri)
            error, opened = stream.Stream.open_block(opening, _PATIENCE_SECONDS * 1000)
            _check(error)
            self._connection = jsonrpc.Connection(opened)
        _check(self._connection.send(message))

    def _await(self, request: object) -> list[Wiring]:
        """Returns what is reported as undone meanwhile."""
        deadline, undone = time.monotonic() + _PATIENCE_SECONDS, list[Wiring]()
        while (left := deadline - time.monotonic()) > 0:
            self._connection.run()
            error, message = self._connection.recv()
            if error == errno.EAGAIN:
                waiting = poller.Poller()
                self._connection.wait(waiting)
                self._connection.recv_wait(waiting)
                waiting.timer_wait(int(left * 1000))
                waiting.block()
                continue
            _check(error)
            if message.id == request:
                return undone
            self._take(message, undone)
        raise BridgeError(f"OVSDB did not answer in {_PATIENCE_SECONDS} s")

    def _take(self, message: Any, undone: list[Wiring]) -> None:
        if message.method == "echo":
            self._send(jsonrpc.Message.create_reply(message.params, message.id))
        elif (wiring := self._waiting.pop(message.id, None)) and (
            message.error != "canceled"
        ):
            if message.error or any(
                each and "error" in each for each in message.result
            ):
                raise BridgeError(
                    f"OVSDB has refused: {message.error or message.result}"
                )
            if message.result[1]["count"]:
                undone.append(wiring)


def _row(wiring: Wiring) -> list[Any]:
    return ["_uuid", "==", ["uuid", wiring.row]]


def _undoing(wiring: Wiring) -> list[dict[str, Any]]:
    port = {"table": "Port", "where": [_row(wiring)]}
    # The L2 agent notes its network's tag there, and that may change.
    same = ["other_config", "includes", ["map", [["tag", str(wiring.tag)]]]]
    return [
        port | {"op": "wait", "columns": ["tag"], "until": "==", "rows": [_DEAD]},
        port
        | {"op": "update", "where": [_row(wiring), same], "row": {"tag": wiring.tag}},
    ]


def _check(error: int) -> None:
    if error:
        cause = os.strerror(error) if error > 0 else "the connection has ended"
        raise BridgeError(f"cannot talk to OVSDB: {cause}")
