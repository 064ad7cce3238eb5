"""Count the messages of senders who are not allowed. The count waits in memory, so that a flood costs no commits."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

MOST_REMEMBERED = 1000


class Allows(Protocol):
    def __call__(self, sender: str, new_message: str = "", /) -> bool:
        """Whether we listen to this sender. If not, and the id of a new message of theirs is given, it is counted."""


class Strangers:
    """A platform may bring one message twice, so the latest ids are remembered. Any thread may `note` one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: dict[int, None] = {}
        self.count = self._stored = 0

    def note(self, sender: str, message_id: str) -> None:
        with self._lock:
            if (key := hash((str(sender), message_id))) not in self._latest:
                self._latest[key] = None
                self.count += 1
                if len(self._latest) > MOST_REMEMBERED:
                    del self._latest[next(iter(self._latest))]

    @contextmanager
    def storing(self) -> Iterator[int]:
        """Gives the count since the last time. If storing it fails, it is given again."""
        count = self.count
        yield count - self._stored
        self._stored = count
