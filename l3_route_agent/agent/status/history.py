"""Keeps what has changed in one router, and why."""

import collections
import datetime
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence

from l3_route_agent.agent.status.requests import Requests
from l3_route_agent.diagnosis import updates
from l3_route_agent.model.payload import PayloadError, parse_router
from l3_route_agent.model.router import Router
from l3_route_agent.state import RecordError, State
from l3_route_agent.state.journal import Entry

_MOST_BYTES = 256 * 1024
_MOST_UNWRITTEN = 500
_MOST_PHRASES = 50
_NOTHING_VISIBLE = "changes nothing in the kernel"

# What holds for a while: by its event and wording, the wording of its end.
Spells = Mapping[tuple[str, str], str]


def now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


class History:
    """Noting is quick. ``flush`` does the wording and the writing."""

    def __init__(self, router_id: str, state: State, requests: Requests) -> None:
        self._router_id = router_id
        self._state = state
        self._requests = requests
        self._lock = threading.Lock()
        self._noted = collections.deque[Callable[[], Iterable[Entry]]]()
        self._unwritten = collections.deque[Entry](maxlen=_MOST_UNWRITTEN)
        self._router: Router | None = None
        self._spells: Spells = {}

    def note(
        self, event: str, phrases: Sequence[str], requests: Sequence[str] = ()
    ) -> None:
        if phrases:
            entry = _entry(now(), event, phrases, requests)
            self._noted.append(lambda: [entry])

    def note_refusal(self, cause: str) -> None:
        self.note("refusal", [cause], self._requests.take(self._router_id))

    def note_update(self, router: Router) -> None:
        when, requests = now(), self._requests.take(self._router_id)
        self._noted.append(lambda: self._word_update(when, router, requests))

    def note_spells(self, spells: Spells) -> None:
        before, self._spells = self._spells, spells
        events: dict[str, list[str]] = {}
        for event, wording in sorted(before.keys() ^ spells.keys()):
            events.setdefault(event, []).append(before.get((event, wording), wording))
        for event, phrases in events.items():
            self.note(event, phrases)

    def flush(self) -> None:
        """Call it before the router's record is first written."""
        with self._lock:
            while self._noted:
                self._unwritten.extend(self._noted.popleft()())
            if self._unwritten:
                self._state.history(self._router_id).append(
                    self._unwritten, _MOST_BYTES
                )
                self._unwritten.clear()

    def _word_update(
        self, when: str, new: Router, requests: list[str]
    ) -> Iterable[Entry]:
        old, self._router = self._router, new
        if old is None:
            old = self._recorded()
            how = "the agent has started" if old else "it is new to this node, or to us"
            yield _entry(when, "start", [how], ())
        old = old or parse_router({"id": new.id, "enable_snat": new.snat})
        changes, associations = (
            updates.changes(old, new),
            updates.associations(old, new),
        )
        if changes or (requests and not associations):
            yield _entry(when, "update", changes or [_NOTHING_VISIBLE], requests)
        yield from (_entry(when, "association", [a], requests) for a in associations)

    def _recorded(self) -> Router | None:
        try:
            return parse_router(self._state.records.read(self._router_id)["payload"])
        except (RecordError, PayloadError):
            # With nothing to compare with, all that it has is listed as new.
            return None


def _entry(
    when: str, event: str, phrases: Sequence[str], requests: Sequence[str]
) -> Entry:
    detail = "; ".join(updates.at_most(_MOST_PHRASES, phrases, len(phrases)))
    return {"time": when, "event": event, "detail": detail, "requests": list(requests)}
