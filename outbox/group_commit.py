"""Let requests that arrive together share one transaction, and one sync to disk."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from django.db import connection

from outbox import batch
from outbox.batch import SKIPPED, Skipped, serving_many
from outbox.errors import Locked
from outbox.isolation import together_or_singly, within_size

Item = TypeVar("Item")
Result = TypeVar("Result")

# A commit that takes longer is probably stuck, and should hold up no other.
PATIENCE_SECONDS = 0.25


class GroupCommit(Generic[Item, Result]):
    """The first who queued behind the last commit commits for them all. Nobody waits for company."""

    def __init__(
        self, commit: Callable[[list[Item]], list[Result | Skipped]], size: Callable[[Item], int] = lambda _: 0
    ) -> None:
        self._commit, self._size = commit, size
        self._queued: list[tuple[Item, Future[Result | Skipped]]] = []
        self._changed = threading.Condition()
        self._committing = 0

    def __call__(self, item: Item) -> Result:
        """An item whose conversation is locked waits by itself, with no connection, and joins a later group."""
        began = time.monotonic()
        while (result := self._join(item)) is SKIPPED:
            if (waited := time.monotonic() - began) > batch.PATIENCE_SECONDS:
                raise Locked
            if getattr(connection, "pool", None):
                connection.close()
            time.sleep(min(max(waited / 3, 0.002), PATIENCE_SECONDS))
        return result

    def _join(self, item: Item) -> Result | Skipped:
        answer: Future[Result | Skipped] = Future()
        with self._changed:
            self._queued.append((item, answer))
            if leading := len(self._queued) == 1:
                self._changed.wait_for(lambda: not self._committing, PATIENCE_SECONDS)
                group, self._queued = self._queued, []
                self._committing += 1
        if leading:
            try:
                self._answer(group)
            finally:
                with self._changed:
                    self._committing -= 1
                    self._changed.notify_all()
        return answer.result()

    def _answer(self, group: list[tuple[Item, Future[Result | Skipped]]]) -> None:
        def commit(entries: list[tuple[Item, Future[Result | Skipped]]]) -> list[None]:
            results = self._commit([item for item, _ in entries])
            for (_, answer), result in zip(entries, results, strict=True):
                answer.set_result(result)
            return []

        def fail(entry: tuple[Item, Future[Result | Skipped]], error: Exception) -> None:
            entry[1].set_result(SKIPPED) if isinstance(error, Locked) else entry[1].set_exception(error)

        while group := [entry for entry in group if not entry[1].done()]:
            try:
                with serving_many():
                    together_or_singly(commit, within_size(group, lambda entry: self._size(entry[0])), fail)
            except Exception as outage:
                for entry in group:
                    if not entry[1].done():
                        fail(entry, outage)
