"""What the agent and the command share on disk. Forwarding needs none of it."""

import contextlib
import fcntl
import json
import logging
import os
import tempfile
import uuid
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from l3_route_agent.model import names

LOG = logging.getLogger(__name__)

FORMAT_VERSION = 1
# Several changes in a row cost one write, and none of it delays an update.
RECORD_DELAY_SECONDS = 0.2
RECORD_KEYS = (
    *("run", "sync", "updated_at", "seconds", "last_error", "refused_update"),
    *("payload", "settings", "role", "refusals"),
    *("ports", "floating_ips", "problems", "routes"),
)
_ITEMS_PER_PIECE = 200


class RecordError(Exception):
    pass


def _no_symlinks(path: str, flags: int) -> int:
    """Root reads and writes here, in folders that the agent's user owns."""
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)


def _in_pieces(value: Any) -> Iterator[str]:
    """One call for a large router would stall every thread, a failover's too."""
    if isinstance(value, dict) and value:
        for position, (key, item) in enumerate(value.items()):
            yield f"{',' if position else '{'}{json.dumps(str(key))}:"
            yield from _in_pieces(item)
        yield "}"
    elif isinstance(value, list) and value:
        for start in range(0, len(value), _ITEMS_PER_PIECE):
            piece = json.dumps(value[start : start + _ITEMS_PER_PIECE], default=list)
            yield ("," if start else "[") + piece[1:-1]
        yield "]"
    else:
        # A payload that did not come over RPC may hold sets.
        yield json.dumps(value, default=list)


def _write(path: Path, content: dict[str, Any]) -> None:
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
        try:
            file.writelines(_in_pieces({"version": FORMAT_VERSION} | content))
            file.flush()
            os.replace(file.name, path)
        finally:
            Path(file.name).unlink(missing_ok=True)


def _read(path: Path, keys: Collection[str]) -> dict[str, Any]:
    remedy = "a running agent writes it again within a minute"
    with open(path, "rb", opener=_no_symlinks) as file:
        try:
            content = json.load(file)
        except ValueError as error:
            raise RecordError(f"{path} is damaged ({error}); {remedy}") from None
    if not isinstance(content, dict) or content.get("version") != FORMAT_VERSION:
        raise RecordError(f"{path} is not in this release's format; {remedy}")
    if missing := set(keys) - content.keys():
        raise RecordError(f"{path} is damaged (it lacks {min(missing)}); {remedy}")
    return content


def _router_ids(folder: Path, suffix: str) -> list[str]:
    stems = (path.name.removesuffix(suffix) for path in folder.glob("*" + suffix))
    return list(filter(names.is_uuid, stems))


class Markers:
    """A set of router ids, an empty file each."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __contains__(self, router_id: str) -> bool:
        return os.path.lexists(self.folder / router_id)

    def ids(self) -> list[str]:
        return _router_ids(self.folder, "")

    def add(self, router_id: str) -> None:
        os.close(_no_symlinks(str(self.folder / router_id), os.O_RDONLY | os.O_CREAT))

    def discard(self, router_id: str) -> None:
        (self.folder / router_id).unlink(missing_ok=True)


class Records:
    """What the agent last knew of each router, as JSON."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def ids(self) -> list[str]:
        return _router_ids(self.folder, ".json")

    def write(self, router_id: str, record: dict[str, Any]) -> None:
        _write(self._path(router_id), record)

    def read(self, router_id: str) -> dict[str, Any]:
        try:
            return _read(self._path(router_id), RECORD_KEYS)
        except FileNotFoundError:
            raise RecordError(
                f"router {router_id} is not programmed by l3_route_agent, or not yet"
            ) from None

    def stamp(self, router_id: str) -> tuple[int, int] | None:
        """Changes whenever the file does."""
        try:
            found = self._path(router_id).lstat()
        except FileNotFoundError:
            return None
        return found.st_mtime_ns, found.st_size

    def discard(self, router_id: str) -> None:
        self._path(router_id).unlink(missing_ok=True)

    def _path(self, router_id: str) -> Path:
        return self.folder / f"{router_id}.json"


class State:
    def __init__(self, state_path: str) -> None:
        self.folder = Path(state_path, "l3_route_agent")
        self.paused = Markers(self.folder / "paused")
        self.to_convert = Markers(self.folder / "convert")
        self.records = Records(self.folder / "routers")
        self._progress = self.folder / "progress.json"
        self._presence = self.folder / "agent.lock"
        self._held = contextlib.ExitStack()
        self._occupied = False
        self._waiting: list[str] | None = None
        # Tells this agent's records from those of the one before.
        self.run = uuid.uuid4().hex

    def occupy(self) -> None:
        """For the agent. It makes the folders, so it can remove what root adds.

        Call it again from time to time, in case they have been deleted.
        """
        parts = (
            self.paused.folder,
            self.to_convert.folder,
            self.records.folder,
            self._presence,
            self._progress,
        )
        if self._occupied and all(part.exists() for part in parts):
            return
        self.leave()
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for part in (self.paused, self.to_convert, self.records):
            part.folder.mkdir(mode=0o700, exist_ok=True)
        self.write_waiting(self._waiting)
        lock = self._held.enter_context(open(self._presence, "ab", opener=_no_symlinks))  # noqa: SIM115
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        self._occupied = True

    def forget(self, router_id: str) -> None:
        for part in (self.paused, self.to_convert, self.records):
            try:
                part.discard(router_id)
            except OSError as error:
                LOG.error("Cannot forget router %s: %s", router_id, error)

    def leave(self) -> None:
        self._occupied = False
        self._held.close()

    def write_waiting(self, router_ids: list[str] | None) -> None:
        """The routers of the first full sync that are not built; None if unknown."""
        self._waiting = router_ids
        _write(self._progress, {"run": self.run, "waiting": router_ids})

    def read_progress(self) -> dict[str, Any]:
        try:
            return _read(self._progress, ("run", "waiting"))
        except FileNotFoundError:
            message = f"{self._progress} is missing; the agent writes it again soon"
            raise RecordError(message) from None
        except RecordError:
            message = (
                f"{self._progress} is damaged; delete it, and the agent writes it again"
            )
            raise RecordError(message) from None

    def agent_runs(self) -> bool:
        try:
            with open(self._presence, "rb", opener=_no_symlinks) as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            return False
        return False
