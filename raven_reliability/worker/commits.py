"""The one way from the I/O thread to the database: hand the loop something to commit."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from outbox.base.errors import Refused
from outbox.db.isolation import BATCH_SIZE, together_or_singly
from outbox.db.outages import Locked
from outbox.db.transitions import SKIPPED
from outbox.messages.queueing import LONG_TEXT

BATCH_CHARACTERS = 4 * LONG_TEXT  # they are split into messages while their conversations are locked
READ_COST = 16  # this many characters that a commit only reads weigh as much as one that it splits
LOCKED_WAIT_SECONDS = 2
CALLS_SECONDS = 0.01  # after each duty of a round

Item = TypeVar("Item")
Answer = TypeVar("Answer")


@dataclass(eq=False, slots=True)
class _Entry(Generic[Item]):
    item: Item
    size: int
    due_at: float = 0  # monotonic


class Reports(Generic[Item]):
    """Items that wait for a transition which takes a list. They are kept through an outage, and replayed.

    `done` gets each item with its answer, or with the exception that it alone caused.
    """

    def __init__(
        self,
        commit: Callable[[list[Item]], list[Any]],
        done: Callable[[Item, Any], None],
        wake: Callable[[], None],
        most: int = BATCH_SIZE,
    ) -> None:
        self._commit, self._done, self._wake, self._most = commit, done, wake, most
        self._waiting: deque[_Entry[Item]] = deque()
        # Long texts, and items that met a locked row. They go one in a round, so that the others need not wait.
        self._slow: deque[_Entry[Item]] = deque()

    def __iter__(self) -> Iterator[Item]:
        return (entry.item for entry in [*self._waiting.copy(), *self._slow.copy()])

    @property
    def count(self) -> int:
        return len(self._waiting) + len(self._slow)

    def put(self, item: Item, size: int = 0) -> None:
        queue = self._slow if size > LONG_TEXT else self._waiting
        queue.append(_Entry(item, size))
        if len(queue) == 1 or queue is self._slow:
            self._wake()

    def commit(self) -> bool:
        """Commit a batch, and one slow item. Returns whether any item was dealt with."""
        entries: list[_Entry[Item]] = []
        room = BATCH_CHARACTERS
        while self._waiting and len(entries) < self._most and room > 0:
            entries.append(self._waiting.popleft())
            room -= entries[-1].size
        return self._try(entries, self._waiting) | self._try(self._next_slow(), self._slow)

    def _next_slow(self) -> list[_Entry[Item]]:
        for _ in range(len(self._slow)):
            if self._slow[0].due_at <= time.monotonic():
                return [self._slow.popleft()]
            self._slow.rotate(-1)
        return []

    def _try(self, entries: list[_Entry[Item]], source: deque[_Entry[Item]]) -> bool:
        left = dict.fromkeys(entries)

        def commit(some: list[_Entry[Item]]) -> list[None]:
            for entry, answer in zip(some, self._commit([entry.item for entry in some]), strict=True):
                if answer is not SKIPPED:
                    del left[entry]
                    self._done(entry.item, answer)
            return []

        def fail(entry: _Entry[Item], error: Exception) -> None:
            del left[entry]
            if isinstance(error, Locked):
                entry.due_at = time.monotonic() + LOCKED_WAIT_SECONDS
                self._slow.append(entry)
            else:
                self._done(entry.item, error)

        try:
            together_or_singly(commit, entries, fail)
        finally:
            source.extend(left)
        return len(left) < len(entries)


class Requests(Generic[Item]):
    """Reports whose sender waits for the answer. An answer that is an exception is raised."""

    def __init__(
        self, commit: Callable[[list[Item]], list[Any]], wake: Callable[[], None], most: int = BATCH_SIZE
    ) -> None:
        self._reports: Reports[tuple[Item, Future[Any]]] = Reports(self._commit_wanted, _answer, wake, most)
        self._commit = commit

    async def ask(self, item: Item, size: int = 0) -> Any:
        answer: Future[Any] = Future()
        self._reports.put((item, answer), size)
        return await asyncio.wrap_future(answer)

    def commit(self) -> bool:
        return self._reports.commit()

    def _commit_wanted(self, requests: list[tuple[Item, Future[Any]]]) -> list[Any]:
        wanted = [not answer.cancelled() for _, answer in requests]
        items = [item for (item, _), is_wanted in zip(requests, wanted, strict=True) if is_wanted]
        answers = iter(self._commit(items) if items else [])
        return [next(answers) if is_wanted else None for is_wanted in wanted]


def _answer(request: tuple[Any, Future[Any]], result: Any) -> None:
    if (answer := request[1]).set_running_or_notify_cancel():
        answer.set_exception(result) if isinstance(result, Exception) else answer.set_result(result)


class Calls:
    """Single transitions and queries. Each must be harmless to replay."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._requests: Requests[Callable[[], Any]] = Requests(lambda calls: [_call(calls[0])], wake, most=1)

    async def __call__(self, transition: Callable[[], Answer]) -> Answer:
        answer: Answer = await self._requests.ask(transition)
        return answer

    def commit(self) -> bool:
        until, worked = time.monotonic() + CALLS_SECONDS, self._requests.commit()
        while worked and time.monotonic() < until and self._requests.commit():
            pass
        return worked


def _call(transition: Callable[[], Any]) -> Any:
    try:
        return transition()
    except Refused as refusal:  # an answer, and no failure to log
        return refusal
