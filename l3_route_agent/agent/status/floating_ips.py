"""Keeps the server's view of one router's floating IPs true."""

from collections.abc import Collection, Iterable, Mapping

from l3_route_agent.agent.status.sender import Send, Sender
from l3_route_agent.model.status import ACTIVE, DOWN, ERROR


class FloatingIpStatuses:
    def __init__(self, sender: Sender[str], send: Send[str], router_id: str) -> None:
        self._sender = sender
        self._send = send
        self._router_id = router_id
        self._told: dict[str, str | None] | None = None
        self._current: Collection[str] = ()

    def hear(self, believed: Mapping[str, str | None]) -> None:
        """A payload that disagrees may be stale or right; either way, tell again."""
        self._current = believed.keys()
        if self._told is None:
            self._told = dict(believed)
        for floating_ip_id, _ in self._told.items() - believed.items():
            self._told[floating_ip_id] = None

    def distrust(self, ids: Iterable[str] | None = None) -> None:
        """Of all, by default."""
        told = self._told or {}
        self._told = told | dict.fromkeys(told if ids is None else told.keys() & ids)

    def vouch(self, ids: Iterable[str]) -> dict[str, str]:
        """After a pass that broke off, only what worked before can be vouched for."""
        told = self._told or {}
        return {i: ACTIVE if told.get(i) == ACTIVE else ERROR for i in ids}

    def release(self, ids: Collection[str]) -> None:
        """For those that the server would not set DOWN by itself."""
        if self._told:
            self._told = {i: s for i, s in self._told.items() if i not in ids}
        self._sender.report(self._send, self._router_id, dict.fromkeys(ids, DOWN))

    def part(self, send: Send[str]) -> None:
        if self._told:
            down = dict.fromkeys(self._told.keys() & self._current, DOWN)
            self._sender.report(send, self._router_id, down, parting=True)

    def wait_until_sent(self, timeout: float) -> None:
        self._sender.wait_until_sent(timeout)

    def tell(self, statuses: Mapping[str, str], even_if_same: bool = False) -> None:
        told = self._told or {}
        news = dict(statuses.items() - told.items())
        departed = told.keys() - statuses.keys()
        if news or departed or even_if_same:
            self._sender.report(self._send, self._router_id, news, departed)
        self._told = dict(statuses)
