"""What the agent and the command share on disk. Forwarding needs none of it."""

import contextlib
import fcntl
import logging
import os
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from l3_route_agent.model.faults import Condition
from l3_route_agent.state import files, questions
from l3_route_agent.state.files import Markers, RecordError, Records, no_symlinks
from l3_route_agent.state.journal import Journal
from l3_route_agent.state.nat_log import NatLogFiles

__all__ = ["WHOLE_NODE", "RecordError", "State"]

LOG = logging.getLogger(__name__)

# Several changes in a row cost one write, and none of it delays an update.
RECORD_DELAY_SECONDS = 0.2
# In place of a router's id.
WHOLE_NODE = "all"
_HISTORY_FILES = 2
_FORMER_HISTORY_SECONDS = 7 * 86400


class State:
    def __init__(self, state_path: str) -> None:
        self.folder = Path(state_path, "l3_route_agent")
        self.paused = Markers(self.folder / "paused")
        self.to_convert = Markers(self.folder / "convert")
        self.drained = Markers(self.folder / "drained")
        # HA routers whose active role a drain has moved away.
        self.moved = Markers(self.folder / "moved")
        self.records = Records(self.folder / "routers")
        self.nat_log = NatLogFiles(self.folder / "nat")
        self._histories = self.folder / "history"
        self._progress = self.folder / "progress.json"
        self._presence = self.folder / "agent.lock"
        self._socket = self.folder / "agent.sock"
        self._held = contextlib.ExitStack()
        self._occupied = False
        self._waiting: list[str] | None = None
        # Tells this agent's records from those of the one before.
        self.run = uuid.uuid4().hex
        # What the agent answers the commands on. It adds its own.
        self.topics: dict[str, Callable[..., Any]] = {
            "status": self._status,
            "conditions": dict,
        }
        # For a command: the running agent's own word, once it has been asked.
        self._told: dict[str, Any] | None = None

    def occupy(self) -> None:
        """For the agent. It makes the folders, so it can remove what root adds.

        Call it again from time to time, in case they have been deleted.
        """
        parts = self.paused, self.to_convert, self.drained, self.moved, self.records
        if not (self._occupied and self._presence.exists() and self._socket.exists()):
            self.leave()
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # These two come first, since they need no room on the disk.
            lock = open(self._presence, "ab", opener=no_symlinks)  # noqa: SIM115
            try:
                fcntl.flock(
                    self._held.enter_context(lock), fcntl.LOCK_EX | fcntl.LOCK_NB
                )
            except BlockingIOError as error:
                raise BlockingIOError(
                    f"{self._presence} is locked. If a second L3 agent runs here, stop "
                    "it: the two would undo each other's changes"
                ) from error
            self._held.callback(questions.Answering(self._socket, self.topics).close)
            self._occupied = True
            self._progress.unlink(missing_ok=True)
        for each in parts:
            each.folder.mkdir(mode=0o700, exist_ok=True)
        if not self._progress.exists():
            self.write_waiting(self._waiting)

    @property
    def is_node_drained(self) -> bool:
        return WHOLE_NODE in self.drained

    def drained_at(self, router_id: str) -> float | None:
        return self.drained.added_at(router_id) or self.drained.added_at(WHOLE_NODE)

    def forget(self, router_id: str) -> None:
        """Not its drain: after a reboot, a router may be long in coming back."""
        for part in (self.paused, self.to_convert, self.records):
            try:
                part.discard(router_id)
            except OSError as error:
                LOG.error("Cannot forget router %s: %s", router_id, error)

    def leave(self) -> None:
        self._occupied = False
        self._held.close()

    def history(self, router_id: str) -> Journal:
        return Journal(self._histories, router_id, _HISTORY_FILES)

    def history_ids(self) -> list[str]:
        """Also of routers that have left the node."""
        return files.router_ids(self._histories, ".jsonl")

    def remove_old_histories(self, is_hosted: Callable[[str], object]) -> None:
        for path in self._histories.glob("*.jsonl"):
            if not is_hosted(path.name.partition(".")[0]):
                age = time.time() - path.lstat().st_mtime
                if age > _FORMER_HISTORY_SECONDS:
                    path.unlink()

    def write_waiting(self, router_ids: list[str] | None) -> None:
        """The routers of the first full sync that are not built; None if unknown."""
        self._waiting = router_ids
        files.write_json(self._progress, {"run": self.run, "waiting": router_ids})

    def read_progress(self) -> dict[str, Any]:
        if self._told:
            return self._told
        try:
            return files.read_json(self._progress, ("run", "waiting"))
        except FileNotFoundError:
            # An agent that started on a full disk has left none.
            return {"run": None, "waiting": None}
        except RecordError:
            message = (
                f"{self._progress} is damaged; delete it, and the agent writes it again"
            )
            raise RecordError(message) from None

    def agent_runs(self) -> bool:
        try:
            with open(self._presence, "rb", opener=no_symlinks) as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            return False
        return False

    def ask(self, topic: str, *arguments: Any) -> Any:
        """For a command. Raises NoAnswer."""
        if not self.agent_runs():
            raise questions.NoAnswer("the agent is stopped")
        return questions.ask(self._socket, topic, *arguments)

    def consult_agent(self) -> dict[str, str]:
        """For a command. Returns the node's conditions, each with its reason."""
        self._told, found = None, self.disk_conditions()
        if not self.agent_runs():
            reason = "the agent is stopped, or runs without us"
            return {Condition.AGENT_STOPPED: reason} | found
        try:
            told = self._told = self.ask("status")
        except questions.NoAnswer as error:
            return {Condition.AGENT_UNRESPONSIVE: str(error)} | found
        self.records.unwritten = told["unwritten"]
        return dict(told["conditions"])

    def disk_conditions(self) -> dict[str, str]:
        nearest = next(
            each for each in (self.folder, *self.folder.parents) if each.exists()
        )
        room = os.statvfs(nearest)
        if room.f_bavail == 0 or (room.f_files and room.f_favail == 0):
            return {Condition.STATE_FOLDER_FULL: f"{self.folder} is on a full disk"}
        if self.records.unwritten:
            return {Condition.STATE_FOLDER_FULL: f"{self.folder} takes no more records"}
        return {}

    def _status(self) -> dict[str, Any]:
        return {
            "run": self.run,
            "waiting": self._waiting,
            "conditions": self.topics["conditions"](),
            "unwritten": self.records.unwritten.copy(),
        }
