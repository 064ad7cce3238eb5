"""Let requests that arrive together share one transaction, and one sync to disk."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from outbox.errors import OUTAGE

Item = TypeVar("Item")
Result = TypeVar("Result")

# A commit that takes longer is probably waiting for one locked lane, and should hold up no other.
PATIENCE_SECONDS = 0.25


class GroupCommit(Generic[Item, Result]):
    """The first who queued behind the last commit commits for them all. Nobody waits for company."""

    def __init__(self, commit: Callable[[list[Item]], list[Result]]) -> None:
        self._commit = commit
        self._queued: list[tuple[Item, Future[Result]]] = []
        self._changed = threading.Condition()
        self._committing = 0

    def __call__(self, item: Item) -> Result:
        answer: Future[Result] = Future()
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

    def _answer(self, group: list[tuple[Item, Future[Result]]]) -> None:
        try:
            results = self._commit([item for item, _ in group])
        except Exception as error:
            for entry in group:
                if len(group) == 1 or isinstance(error, OUTAGE):
                    entry[1].set_exception(error)
                else:
                    self._answer([entry])
        else:
            for (_, answer), result in zip(group, results, strict=True):
                answer.set_result(result)
