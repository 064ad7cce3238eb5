"""The one way from the I/O thread to the database: hand the loop something to commit."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from outbox.batch import together_or_singly
from outbox.errors import OUTAGE

BATCH_SIZE = 250

Item = TypeVar("Item")
Answer = TypeVar("Answer")


class Reports(Generic[Item]):
    """Results that wait for a transition which takes a list. They are kept through an outage, and replayed."""

    def __init__(
        self, commit: Callable[[list[Item]], list[Any]], on_failure: Callable[[Item], None], ring: Callable[[], None]
    ) -> None:
        self._commit, self._on_failure, self._ring = commit, on_failure, ring
        self._waiting: deque[Item] = deque()
        self._size = BATCH_SIZE

    def put(self, item: Item) -> None:
        self._waiting.append(item)
        if len(self._waiting) == 1:
            self._ring()

    def commit(self) -> bool:
        """Commit a batch. Returns whether there was one."""
        items = [self._waiting.popleft() for _ in range(min(self._size, len(self._waiting)))]
        try:
            together_or_singly(self._commit, items, self._on_failure)
        except OUTAGE:
            # To the back, and in smaller batches, in case it is one locked lane that fails them all.
            self._waiting.extend(items)
            self._size = max(len(items) // 2, 1)
            raise
        self._size = min(self._size * 2, BATCH_SIZE)
        return bool(items)


class Calls:
    """Transitions whose caller waits for the commit. Each must be harmless to replay."""

    def __init__(self, ring: Callable[[], None]) -> None:
        self._ring = ring
        self._waiting: deque[tuple[Callable[[], Any], Future[Any]]] = deque()

    async def __call__(self, transition: Callable[[], Answer]) -> Answer:
        answer: Future[Answer] = Future()
        self._waiting.append((transition, answer))
        self._ring()
        return await asyncio.wrap_future(answer)

    def commit(self) -> bool:
        count = min(len(self._waiting), BATCH_SIZE // 10)
        for _ in range(count):
            transition, answer = self._waiting.popleft()
            if not (answer.running() or answer.set_running_or_notify_cancel()):
                continue
            try:
                answer.set_result(transition())
            except OUTAGE:
                self._waiting.append((transition, answer))
                raise
            except Exception as error:
                answer.set_exception(error)
        return bool(count)
