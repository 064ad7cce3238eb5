"""In the agent's process: keep each run's latest draft, and pass it on from a thread that no call waits for."""

import threading
import time
from typing import NoReturn

from outbox.base.content import tail
from raven_reliability.agents.python.line import Line
from turns.runners.verbs import MAX_ACTIVITY_LENGTH, MAX_DRAFT_LENGTH, Draft

EVERY_SECONDS = 0.1  # the longest that first words wait behind another draft
MOST_A_SECOND = 500  # of all runs together, so that drafts leave the line free for endings


class Drafts:
    def __init__(self, line: Line) -> None:
        self._line, self._changed = line, threading.Condition()
        self._unsent: dict[str, dict[str, str]] = {}

    def put(self, lease_id: str, text: str | None, activity: str | None) -> None:
        with self._changed:
            latest = self._unsent.setdefault(lease_id, {})
            if text is not None:
                latest["text"] = tail(text, MAX_DRAFT_LENGTH)
            if activity is not None:
                latest["activity"] = activity[:MAX_ACTIVITY_LENGTH]
            self._changed.notify()

    def keep_sending(self) -> NoReturn:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._unsent)
                unsent, self._unsent = self._unsent, {}
            for lease_id, latest in unsent.items():
                self._line.ask(lease_id, Draft(**latest))
            time.sleep(max(EVERY_SECONDS, len(unsent) / MOST_A_SECOND))
