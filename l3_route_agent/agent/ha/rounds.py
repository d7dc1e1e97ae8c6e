"""Hears and speaks for all of the node's HA routers, in rounds, on one thread."""

import functools
import threading
import time
from collections.abc import Callable
from concurrent import futures

from oslo_log import log

from l3_route_agent.agent.ha.drain import ROUND_SECONDS, Drain
from l3_route_agent.agent.ha.member import HaSettings, Member, Owner
from l3_route_agent.agent.ha.relearning import Relearning
from l3_route_agent.agent.timers import Routine, Timers
from l3_route_agent.dataplane import entrypoints
from l3_route_agent.model.peers import Advert, HaPort, Hello, Message, Received
from l3_route_agent.model.succession import Progress
from l3_route_agent.model.uplink_checks import Asker, Key, UplinkChecks
from l3_route_agent.model.watches import Place

LOG = log.getLogger(__name__)

_QUICK_ROUND_SECONDS = 0.1
_UPLINK_ROUND_SECONDS = 0.18
_DRAIN_READING_SECONDS = 1
_PREPARERS = 4
_NOTHING = Received([], {}, False)


class HaRounds:
    """Its threads start with the first HA router."""

    def __init__(
        self,
        settings: HaSettings,
        drain: Drain,
        may_probe: bool,
        on_new_roles: Callable[[list[str]], None],
    ) -> None:
        self._settings = settings
        self._drain = drain
        self._on_new_roles = on_new_roles
        self._lock = threading.Lock()
        self.members: dict[str, Member] = {}
        self._workers = futures.ThreadPoolExecutor(_PREPARERS, "Preparing to take over")
        self._relearning = Relearning()
        self._timers: Timers | None = None
        # What the daemon knows, and which daemon that is.
        self._ports: dict[Place, HaPort] = {}
        self._macs: dict[Place, bytes] = {}
        self._daemon = ""
        self._askers: list[dict[Key, Asker]] = []
        self._uplinks = UplinkChecks()
        self._uplinks_due = 0.0
        self._may_ask = self._needs_a_witness = False
        routine = functools.partial(Routine, "watch HA routers")
        self._reading_drain = routine(drain.read, _DRAIN_READING_SECONDS)
        self._routines = [
            self._reading_drain,
            *[routine(self._hear_upstreams)] * may_probe,
            routine(self._exchange),
            *[routine(self._ask_upstreams)] * may_probe,
        ]

    def new_member(self, owner: Owner) -> Member:
        with self._lock:
            # Before keepalived is first configured.
            self._reading_drain.run_if_due()
        return Member(
            owner, self._settings, self._drain, self._workers, self._relearning
        )

    def join(self, router_id: str, member: Member) -> None:
        with self._lock:
            if not self._timers:
                self._timers = Timers("Hearing HA peers")
                self._timers.call_later(0, self._run_round)
            if self.members.get(router_id) is not member:
                self.members = self.members | {router_id: member}

    def leave(self, member: Member) -> None:
        with self._lock:
            self.members = {i: m for i, m in self.members.items() if m is not member}

    def progress(self) -> dict[str, tuple[Progress, str | None]]:
        """For a command, which has just changed what is drained."""
        self._drain.read()
        now = time.monotonic()
        return {router_id: m.progress(now) for router_id, m in self.members.items()}

    def stop(self) -> None:
        if self._timers:
            self._timers.stop()
            entrypoints.tell_peers({}, {})
            entrypoints.ask_upstreams({}, {})
        self._relearning.stop()
        self._workers.shutdown(cancel_futures=True)

    def _run_round(self) -> None:
        assert self._timers
        began, members = time.monotonic(), self.members.values()
        for each in self._routines if members or self._ports or self._macs else ():
            each.run_if_due()
        is_quick = self._settings.fast_failover or any(m.is_in_a_hurry for m in members)
        delay = _QUICK_ROUND_SECONDS if is_quick else ROUND_SECONDS
        spent = min(time.monotonic() - began, delay / 2)
        self._timers.call_later(delay - spent, self._run_round)

    def _exchange(self) -> None:
        members, reached_at = self.members, self._uplinks.reached_at
        # What came before this moment is read, however late this thread then runs.
        now = time.monotonic()
        daemon, heard, _ = entrypoints.hear_peers()
        ports: dict[Place, HaPort] = {}
        messages: dict[Place, list[Message]] = {}
        for router_id, member in members.items():
            if ha_port := member.ha_port:
                place = member.place
                ports[place] = ha_port
                received = _typed(*heard[place]) if place in heard else _NOTHING
                uplink = self._uplinks.verdict(member.askers)
                try:
                    if said := member.step(now, received, uplink, reached_at):
                        messages[place] = said
                except Exception:
                    LOG.exception("Router %s: cannot deal with its peers", router_id)
        is_news = (daemon, ports) != (self._daemon, self._ports)
        # Also with nothing to say, now and then: the daemon opens what it has lost.
        if messages or is_news or int(now) != int(now - ROUND_SECONDS):
            self._daemon = ""
            entrypoints.tell_peers(ports if is_news else None, messages)
            self._daemon, self._ports = daemon, ports
        if due := [i for i, member in members.items() if member.take_report(now)]:
            self._on_new_roles(due)

    def _hear_upstreams(self) -> None:
        now, checks = time.monotonic(), self._uplinks
        if now >= self._uplinks_due or self._needs_a_witness:
            self._uplinks_due, self._may_ask = now + _UPLINK_ROUND_SECONDS, True
            answers = (
                entrypoints.hear_upstreams()[1:] if checks.is_listening else ({}, [])
            )
            checks.conclude(*answers)

    def _ask_upstreams(self) -> None:
        members, now = self.members.values(), time.monotonic()
        self._needs_a_witness = any(each.needs_a_witness for each in members)
        if not (self._may_ask or self._needs_a_witness) or self._uplinks.is_asking:
            return
        self._may_ask = False
        askers = [member.askers for member in self.members.values()]
        if askers != self._askers:
            by_key: dict[Key, list[Asker]] = {}
            for key, asker in (item for each in askers for item in each.items()):
                by_key.setdefault(key, []).append(asker)
            self._uplinks.watch(by_key)
            self._askers = askers
        probes = self._uplinks.next_probes(now, self._needs_a_witness)
        macs = self._uplinks.places()
        if probes or macs != self._macs:
            try:
                entrypoints.ask_upstreams(macs, probes)
            except Exception:
                self._uplinks.conclude({}, probes)
                raise
            self._macs = macs


def _typed(
    adverts: list[Advert], hellos: dict[bytes, Hello], is_active_alive: bool
) -> Received:
    return Received(
        [Advert(*each) for each in adverts],
        {mac: Hello(*each) for mac, each in hellos.items()},
        is_active_alive,
    )
