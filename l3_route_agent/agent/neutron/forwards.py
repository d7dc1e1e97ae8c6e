"""One router's port forwards, of which a payload names only the floating IPs."""

import collections
import time
from collections.abc import Callable, Mapping
from typing import Any

from neutron.api.rpc.callbacks import events, resources

from l3_route_agent.agent.neutron.rpc import Pull
from l3_route_agent.agent.timers import Debouncer, Timers
from l3_route_agent.dataplane import conntrack
from l3_route_agent.model import additions
from l3_route_agent.model.forwards import PAYLOAD_KEY
from l3_route_agent.model.objects import Fields
from l3_route_agent.model.payload import PayloadError

# The server tells of a deleted port's forwards before it commits, and pushes may
# overtake each other. So for this long, nothing brings a deleted one back.
_DELETED_SECONDS = 30


class Forwards:
    """Callers take turns, but for ``hear``."""

    subject = "port forwards"

    def __init__(self, pull: Pull, refetch: Callable[[], None], timers: Timers) -> None:
        self._pull = pull
        self._refetch = refetch
        # A deletion may be rolled back, or a standby's word on it may come late.
        self._confirmation = Debouncer(timers, refetch)
        # By id. None until the server has listed them.
        self._known: dict[str, Fields] | None = None
        self._news = collections.deque[tuple[Fields, str]]()
        self._deleted_at: dict[str, float] = {}

    def hear(self, forward: Fields, event: str) -> None:
        self._news.append((forward, event))

    def refresh(self, payload: Mapping[str, Any]) -> None:
        ids = additions.forwarded_ids(payload)
        found = self._pull(resources.PORTFORWARDING, floatingip_id=ids) if ids else ()
        recent = time.monotonic() - _DELETED_SECONDS
        self._deleted_at = {i: at for i, at in self._deleted_at.items() if at > recent}
        if self._deleted_at:
            self._confirmation.request(_DELETED_SECONDS)
        self._known = {
            each["id"]: _essentials(each)
            for each in found
            if each.get("router_id") == payload["id"]
            and each["id"] not in self._deleted_at
        }

    def facts(self, payload: Mapping[str, Any]) -> dict[str, Any]:
        if self._known is None:
            # A pass would remove those that the kernel has.
            raise PayloadError("the server has not listed its port forwards", payload)
        self._take_news(self._known)
        # Those of a later payload, which was refused, would lack their limits.
        ids, known = set(additions.forwarded_ids(payload)), self._known.values()
        return {PAYLOAD_KEY: [each for each in known if each["floatingip_id"] in ids]}

    def _take_news(self, known: dict[str, Fields]) -> None:
        served = collections.Counter(each["floatingip_id"] for each in known.values())
        while self._news:
            forward, event = self._news.popleft()
            forward_id = forward["id"]
            if event == events.DELETED:
                self._deleted_at[forward_id] = time.monotonic()
                self._confirmation.request(_DELETED_SECONDS)
                served[forward["floatingip_id"]] -= bool(known.pop(forward_id, None))
            elif not served[forward["floatingip_id"]]:
                # Only a payload has a floating IP's status and its QoS policy.
                self._refetch()
            elif forward_id in self._deleted_at:
                continue
            elif forward_id not in known and event == events.CREATED:
                known[forward_id] = _essentials(forward)
                served[forward["floatingip_id"]] += 1
            elif event == events.UPDATED:
                # Nothing in two edits says which is the later, so the server is asked.
                known[forward_id] = _essentials(forward)
                self._refetch()


def _essentials(forward: Fields) -> Fields:
    return additions.forward_entry(forward, conntrack.untracked_protocols())
