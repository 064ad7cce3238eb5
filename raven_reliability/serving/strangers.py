"""Store the counts of ignored messages. Workers and web processes both hear some, and both call this as they beat."""

import time

from raven_reliability.channels.chat import chat_channels
from turns.intake.listener_state import count_ignored

STORE_EVERY_SECONDS = 1


class StrangerCounts:
    def __init__(self) -> None:
        self._next_at = 0.0  # monotonic

    def store(self) -> None:
        if time.monotonic() < self._next_at:
            return
        for name, transport in chat_channels().items():
            with transport.strangers.storing() as count:
                if count:
                    self._next_at = time.monotonic() + STORE_EVERY_SECONDS
                    count_ignored(name, count)
