"""How `reload` reaches each `serve` of a data directory: a socket in it. To connect is to ask."""

import fcntl
import json
import logging
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

log = logging.getLogger("raven_reliability.serve")

FOLDER = "control"


class Control(ExitStack):
    """The end that `serve` holds. Callers wait in the socket's queue until it takes them."""

    def __init__(self, home: Path) -> None:
        super().__init__()
        self._listener = self.enter_context(socket.socket(socket.AF_UNIX))
        self._listener.setblocking(False)
        try:
            path = self._claim_path(home / FOLDER)
            path.unlink(missing_ok=True)
            with _address(path) as address:
                self._listener.bind(address)
            self.callback(path.unlink, missing_ok=True)
            self._listener.listen()
        except OSError as error:  # some shared folders cannot hold a socket. SIGHUP works all the same
            log.warning("serve.no_control_socket", extra={"fields": {"cause": error.strerror}})

    def _claim_path(self, folder: Path) -> Path:
        """The two halves of a service may each have a `serve`."""
        folder.mkdir(mode=0o700, exist_ok=True)
        for number in count():
            with suppress(BlockingIOError):
                fcntl.flock(self.enter_context((folder / f"{number}.lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
        return folder / f"{number}.sock"

    def take_callers(self) -> list[socket.socket]:
        callers = []
        with suppress(OSError):
            while True:
                callers.append(self._listener.accept()[0])
        return callers


def answer(caller: socket.socket, refusal: str | None) -> None:
    with caller, suppress(OSError):  # it may have left
        caller.settimeout(1)
        caller.sendall(json.dumps(refusal).encode())


def ask_each(home: Path) -> Iterator[str | None]:
    """Ask one `serve` after another to reload. Yields why it did not, or None."""
    folder = home / FOLDER
    for name in sorted(name for name in os.listdir(folder) if name.endswith(".sock")):
        with socket.socket(socket.AF_UNIX) as line, _address(folder / name) as address:
            try:
                line.connect(address)
            except (ConnectionRefusedError, FileNotFoundError):  # a killed one leaves its socket behind
                continue
            try:
                with line.makefile("rb") as said:
                    refusal = json.load(said)
            except (ConnectionError, ValueError):
                refusal = "The service stopped before the reload was done. Its next start reads the file."
        yield refusal


@contextmanager
def _address(path: Path) -> Iterator[str]:
    """A socket's path may have only 107 bytes."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}" if sys.platform == "linux" else str(path)
    finally:
        os.close(folder)
