"""A log of JSON lines, in a bounded number of files of a bounded size."""

import contextlib
import errno
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from l3_route_agent.state.files import FORMAT_VERSION, no_symlinks

Entry = dict[str, Any]


class Journal:
    """It has one writer. NAME.jsonl is the newest file, and NAME.1.jsonl the next."""

    def __init__(self, folder: Path, name: str, files: int) -> None:
        self._folder, self._name, self._files = folder, name, files
        # Of the last reading.
        self.damaged = 0

    def append(self, entries: Iterable[Entry], most_bytes: int) -> None:
        """All or none. ``most_bytes`` is for all its files together."""
        lines = (json.dumps({"version": FORMAT_VERSION} | each) for each in entries)
        data = "".join(line + "\n" for line in lines).encode()
        newest = self._path(0)
        newest.parent.mkdir(mode=0o700, exist_ok=True)
        size = newest.lstat().st_size if os.path.lexists(newest) else 0
        if size and size + len(data) > most_bytes // self._files:
            self._rotate()
            size = 0
        with open(newest, "a+b", buffering=0, opener=no_symlinks) as file:
            # A crash, or a full disk, may have cut the last line short.
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
                data = b"\n" + data
            if file.write(data) < len(data):
                file.truncate(size)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def read(self, *words: str) -> Iterator[Entry]:
        """Oldest first. With words, only the first line and those that have any."""
        self.damaged, is_first = 0, True
        needles = [each.encode() for each in words or ("",)]
        with contextlib.ExitStack() as opened:
            # All at once, or a rotation meanwhile would hide a file.
            files = []
            for path in self._existing():
                with contextlib.suppress(FileNotFoundError):
                    files.append(
                        opened.enter_context(open(path, "rb", opener=no_symlinks))
                    )
            for line in (line for file in reversed(files) for line in file):
                if is_first or any(each in line for each in needles):
                    is_first = False
                    try:
                        yield json.loads(line)
                    except ValueError:
                        self.damaged += 1

    def size(self) -> int:
        return sum(each.lstat().st_size for each in self._existing())

    def written_at(self) -> float:
        return max((each.lstat().st_mtime for each in self._existing()[:1]), default=0)

    def remove_oldest(self) -> None:
        for each in self._existing()[-1:]:
            each.unlink()

    def _path(self, number: int) -> Path:
        return self._folder / f"{self._name}{f'.{number}' * bool(number)}.jsonl"

    def _existing(self) -> list[Path]:
        """The newest first. Amid a rotation, one number is missing."""
        found = list[Path]()
        for number in range(self._files):
            if os.path.lexists(path := self._path(number)):
                found.append(path)
            elif number > len(found):
                break
        return found

    def _rotate(self) -> None:
        for number in reversed(range(min(len(self._existing()) + 1, self._files - 1))):
            with contextlib.suppress(FileNotFoundError):
                self._path(number).replace(self._path(number + 1))
