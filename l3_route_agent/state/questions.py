"""The socket on which a running agent answers the commands, whatever the disk's state.

A question is one line of JSON, and so is its answer.
"""

import contextlib
import json
import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

LOG = logging.getLogger(__name__)

_PATIENCE_SECONDS = 10


class NoAnswer(Exception):
    pass


@contextlib.contextmanager
def _short_name(path: Path) -> Iterator[str]:
    """A socket's address has only 107 bytes."""
    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        yield f"/proc/self/fd/{descriptor}"
    finally:
        os.close(descriptor)


def ask(path: Path, topic: str, *arguments: Any) -> Any:
    try:
        with socket.socket(socket.AF_UNIX) as peer, _short_name(path) as name:
            peer.settimeout(_PATIENCE_SECONDS)
            peer.connect(name)
            peer.sendall(json.dumps([topic, *arguments]).encode() + b"\n")
            with peer.makefile("rb") as stream:
                reply = json.load(stream)
    except (OSError, ValueError) as error:
        raise NoAnswer(f"the agent does not answer ({error})") from None
    if "error" in reply:
        raise NoAnswer(reply["error"])
    return reply["answer"]


def _start(work: Callable[..., None], *arguments: Any) -> None:
    name = "Answering commands"
    threading.Thread(target=work, args=arguments, name=name, daemon=True).start()


class Answering:
    """Only root and the agent's user can enter the socket's folder."""

    def __init__(self, path: Path, topics: Mapping[str, Callable[..., Any]]) -> None:
        self._topics = topics
        self._closed = False
        path.unlink(missing_ok=True)
        with contextlib.ExitStack() as on_error:
            self._listener = on_error.enter_context(socket.socket(socket.AF_UNIX))
            with _short_name(path.parent.resolve()) as folder:
                self._listener.bind(f"{folder}/{path.name}")
            self._listener.listen()
            on_error.pop_all()
        _start(self._accept)

    def close(self) -> None:
        self._closed = True
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        while not self._closed:
            try:
                peer, _ = self._listener.accept()
            except OSError as error:
                if not self._closed:
                    LOG.error("Cannot answer a command: %s", error)
                    time.sleep(1)
            else:
                # The server may be slow to answer it.
                _start(self._serve, peer)

    def _serve(self, peer: socket.socket) -> None:
        # A command that has gone needs no answer.
        with peer, peer.makefile("rb") as stream, contextlib.suppress(OSError):
            peer.settimeout(_PATIENCE_SECONDS)
            reply = self._answer(stream.readline())
            peer.sendall(json.dumps(reply, default=list).encode())

    def _answer(self, question: bytes) -> dict[str, Any]:
        try:
            topic, *arguments = json.loads(question)
            return {"answer": self._topics[topic](*arguments)}
        except Exception as error:
            return {"error": str(error) or repr(error)}
