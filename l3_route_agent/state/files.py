"""Routers' records, and the operator's requests, as files."""

import json
import os
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from l3_route_agent.model import names

FORMAT_VERSION = 1
RECORD_KEYS = (
    *("run", "sync", "updated_at", "seconds", "last_error", "refused_update"),
    *("payload", "settings", "role", "refusals"),
    *("ports", "floating_ips", "problems", "routes"),
)
_ITEMS_PER_PIECE = 200


class RecordError(Exception):
    pass


def no_symlinks(path: str, flags: int) -> int:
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


def write_json(path: Path, content: dict[str, Any]) -> None:
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
        try:
            file.writelines(_in_pieces({"version": FORMAT_VERSION} | content))
            file.flush()
            os.replace(file.name, path)
        finally:
            Path(file.name).unlink(missing_ok=True)


def read_json(path: Path, keys: Collection[str]) -> dict[str, Any]:
    remedy = "a running agent writes it again within a minute"
    with open(path, "rb", opener=no_symlinks) as file:
        try:
            content = json.load(file)
        except ValueError as error:
            raise RecordError(f"{path} is damaged ({error}); {remedy}") from None
    if not isinstance(content, dict) or content.get("version") != FORMAT_VERSION:
        raise RecordError(f"{path} is not in this release's format; {remedy}")
    if missing := set(keys) - content.keys():
        raise RecordError(f"{path} is damaged (it lacks {min(missing)}); {remedy}")
    return content


def router_ids(folder: Path, suffix: str) -> list[str]:
    stems = (path.name.removesuffix(suffix) for path in folder.glob("*" + suffix))
    return list(filter(names.is_uuid, stems))


class Markers:
    """A set of router ids, an empty file each."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __contains__(self, router_id: str) -> bool:
        return os.path.lexists(self.folder / router_id)

    def ids(self) -> list[str]:
        return router_ids(self.folder, "")

    def added_at(self, router_id: str) -> float | None:
        try:
            return (self.folder / router_id).lstat().st_mtime
        except FileNotFoundError:
            return None

    def add(self, router_id: str) -> None:
        os.close(no_symlinks(str(self.folder / router_id), os.O_RDONLY | os.O_CREAT))

    def discard(self, router_id: str) -> None:
        (self.folder / router_id).unlink(missing_ok=True)


class Records:
    """What the agent last knew of each router, as JSON."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # Those that the disk has refused. A command gets them from the agent.
        self.unwritten: dict[str, dict[str, Any]] = {}

    def ids(self) -> list[str]:
        return list({*router_ids(self.folder, ".json"), *self.unwritten})

    def write(self, router_id: str, record: dict[str, Any]) -> None:
        try:
            write_json(self._path(router_id), record)
        except OSError:
            self.unwritten[router_id] = record
            raise
        self.unwritten.pop(router_id, None)

    def read(self, router_id: str) -> dict[str, Any]:
        if record := self.unwritten.get(router_id):
            return record
        try:
            return read_json(self._path(router_id), RECORD_KEYS)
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
        self.unwritten.pop(router_id, None)
        self._path(router_id).unlink(missing_ok=True)

    def _path(self, router_id: str) -> Path:
        return self.folder / f"{router_id}.json"
