"""Keeps the server's view of one router's floating IPs true."""

from collections.abc import Collection, Iterable, Mapping

from l3_route_agent.agent.status.sender import Send, Sender
from l3_route_agent.agent.status.told import Told
from l3_route_agent.model.status import ACTIVE, DOWN, ERROR


class FloatingIpStatuses:
    def __init__(self, sender: Sender[str], send: Send[str], router_id: str) -> None:
        self._sender = sender
        self._send = send
        self._router_id = router_id
        self._told = Told[str]()
        self._current: Collection[str] | None = None

    def hear(self, believed: Mapping[str, str | None]) -> None:
        if self._current is None:
            self._told.assume(believed)
        self._current = believed.keys()
        self._told.compare(believed)

    def distrust(self) -> None:
        self._told.distrust(list(self._told.statuses))

    def vouch(self, ids: Iterable[str]) -> dict[str, str]:
        """After a pass that broke off, only what worked before can be vouched for."""
        told = self._told.statuses
        return {i: ACTIVE if told.get(i) == ACTIVE else ERROR for i in ids}

    def release(self, ids: Collection[str]) -> None:
        """For those that the server would not set DOWN by itself."""
        self._told.keep(self._told.statuses.keys() - ids)
        self._sender.report(self._send, self._router_id, dict.fromkeys(ids, DOWN))

    def part(self, send: Send[str]) -> None:
        if known := self._told.statuses.keys():
            down = dict.fromkeys(known & (self._current or ()), DOWN)
            self._sender.report(send, self._router_id, down, parting=True)

    def wait_until_sent(self, timeout: float) -> None:
        self._sender.wait_until_sent(timeout)

    def tell(self, statuses: Mapping[str, str], even_if_same: bool = False) -> None:
        departed, news = self._told.keep(statuses), self._told.take_news(statuses)
        if news or departed or even_if_same:
            self._sender.report(self._send, self._router_id, news, departed)
