"""What the agent and the command share on disk. Forwarding needs none of it."""

import contextlib
import fcntl
import json
import os
import tempfile
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1


class RecordError(Exception):
    pass


def _no_symlinks(path: str, flags: int) -> int:
    """Root reads and writes here, in folders that the agent's user owns."""
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)


class Markers:
    """A set of router ids, an empty file each."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __contains__(self, router_id: str) -> bool:
        return os.path.lexists(self.folder / router_id)

    def list(self) -> list[str]:
        return os.listdir(self.folder)

    def add(self, router_id: str) -> None:
        os.close(_no_symlinks(str(self.folder / router_id), os.O_RDONLY | os.O_CREAT))

    def discard(self, router_id: str) -> None:
        (self.folder / router_id).unlink(missing_ok=True)


class Records:
    """What the agent last knew of each router, as JSON."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def list(self) -> list[str]:
        return [path.stem for path in self.folder.glob("*.json")]

    def write(self, router_id: str, record: dict[str, Any]) -> None:
        with tempfile.NamedTemporaryFile("w", dir=self.folder, delete=False) as file:
            try:
                file.write(json.dumps({"version": FORMAT_VERSION} | record))
                file.flush()
                os.replace(file.name, self._path(router_id))
            finally:
                Path(file.name).unlink(missing_ok=True)

    def read(self, router_id: str) -> dict[str, Any]:
        path = self._path(router_id)
        try:
            with open(path, "rb", opener=_no_symlinks) as file:
                record = json.load(file)
        except FileNotFoundError:
            raise RecordError(
                f"router {router_id} is not programmed by l3_route_agent"
            ) from None
        except ValueError as error:
            raise RecordError(
                f"{path} is damaged ({error}); restart the agent"
            ) from None
        if not isinstance(record, dict) or record.get("version") != FORMAT_VERSION:
            raise RecordError(f"{path} is of another release; restart the agent")
        return record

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
        self._presence = self.folder / "agent.lock"
        self._held = contextlib.ExitStack()

    def occupy(self) -> None:
        """For the agent. It makes the folders, so it can remove what root adds."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for part in (self.paused, self.to_convert, self.records):
            part.folder.mkdir(mode=0o700, exist_ok=True)
        lock = self._held.enter_context(open(self._presence, "ab", opener=_no_symlinks))  # noqa: SIM115
        fcntl.flock(lock, fcntl.LOCK_SH)

    def forget(self, router_id: str) -> None:
        for part in (self.paused, self.to_convert, self.records):
            part.discard(router_id)

    def leave(self) -> None:
        self._held.close()

    def agent_runs(self) -> bool:
        with open(self._presence, "rb", opener=_no_symlinks) as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
            return False
