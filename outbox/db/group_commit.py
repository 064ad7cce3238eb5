"""Let requests that arrive together share one transaction, and one sync to disk."""

import asyncio
import time
from collections.abc import Callable, Hashable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, TypeVar

from outbox.db.isolation import BATCH_SIZE, together_or_singly, within_size
from outbox.db.lock_waits import give_up_at, in_line, keep_trying
from outbox.db.outages import Locked
from outbox.db.threads import in_thread
from outbox.db.transitions import SKIPPED, Skipped, serving_many

Item = TypeVar("Item")
Result = TypeVar("Result")

# A commit that takes longer is probably stuck, and should hold up no other.
PATIENCE_SECONDS = 0.25


@dataclass
class _Group(Generic[Item, Result]):
    """Each item is known by its place in `items`."""

    items: list[Item] = field(default_factory=list)
    conversations: list[Hashable] = field(default_factory=list)
    results: dict[int, Result | Skipped] = field(default_factory=dict)
    errors: dict[int, Exception] = field(default_factory=dict)
    leader: asyncio.Task[None] | None = None  # apart from the callers, any of which may be cancelled
    over: asyncio.Event = field(default_factory=asyncio.Event)

    def unanswered(self) -> list[int]:
        return [place for place in range(len(self.items)) if place not in self.results and place not in self.errors]


class GroupCommit(Generic[Item, Result]):
    """Whatever has queued behind the last commit goes into the next. Nobody waits for company."""

    def __init__(
        self, commit: Callable[[list[Item]], list[Result | Skipped]], size: Callable[[Item], int] = lambda _: 0
    ) -> None:
        self._commit, self._size = commit, size
        self._gathering: dict[asyncio.AbstractEventLoop, _Group[Item, Result]] = {}

    async def __call__(self, item: Item, conversation: Hashable) -> Result:
        """An item whose conversation is locked waits by itself, and joins a later group."""
        return await keep_trying(partial(self._join, item, conversation), give_up_at())

    async def _join(self, item: Item, conversation: Hashable) -> Result | Skipped:
        loop = asyncio.get_running_loop()
        group = self._gathering.get(loop) or self._gathering.setdefault(loop, _Group())
        place = len(group.items)
        group.items.append(item)
        group.conversations.append(conversation)
        group.leader = group.leader or asyncio.create_task(self._lead(group))
        await group.over.wait()
        if place in group.errors:
            raise group.errors[place]
        return group.results[place]

    async def _lead(self, group: _Group[Item, Result]) -> None:
        async with AsyncExitStack() as stack:
            stack.callback(group.over.set)
            with suppress(Locked):
                await stack.enter_async_context(in_line(self, time.monotonic() + PATIENCE_SECONDS))
            del self._gathering[asyncio.get_running_loop()]
            try:
                await in_thread(self._answer, group)
            except Exception as outage:
                group.errors |= dict.fromkeys(group.unanswered(), outage)

    def _answer(self, group: _Group[Item, Result]) -> None:
        def commit(places: list[int]) -> list[None]:
            group.results.update(zip(places, self._commit([group.items[place] for place in places]), strict=True))
            return []

        def fail(place: int, error: Exception) -> None:
            if not isinstance(error, Locked):
                group.errors[place] = error
                return
            # Each try at a locked row costs a wait, so one speaks for its whole conversation.
            for other in group.unanswered():
                if group.conversations[other] == group.conversations[place] or time.monotonic() > until:
                    group.results[other] = SKIPPED

        until = give_up_at()
        with serving_many():
            while places := within_size(group.unanswered()[:BATCH_SIZE], lambda place: self._size(group.items[place])):
                together_or_singly(commit, places, fail)
