"""Turn what a listener hears into turns, so that one conversation's trouble never keeps the cursor from moving.

A message whose conversation is locked, or whose sender has filled their share of the backlog, is stored on the side and
tried again from there. The platform keeps messages only when there is no room for anybody.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NoReturn

from outbox.base.backoff import Backoff
from outbox.base.errors import BacklogFull, Fenced, OverShare
from outbox.db.transitions import SKIPPED
from raven_reliability.channels.chat import Deaf
from raven_reliability.worker.commits import Calls
from turns.intake import listener_state
from turns.intake.accepting import accept
from turns.intake.incoming import Author, Incoming, heard

BATCH_SIZE = 100
MOST_DEFERRED = 1000
BETWEEN_TRIES = Backoff(0.01, 5)


class Admitter:
    def __init__(self, channel: str, calls: Calls) -> None:
        self._channel, self._calls = channel, calls
        self._busy, self._has_deferred = asyncio.Lock(), asyncio.Event()
        self._deferred = 0
        self._locked: set[str] = set()  # conversations
        self._refused: set[Author] = set()
        self._out: set[str] = set()  # ids of messages
        self._full = False

    async def admit(self, messages: Sequence[Incoming], finish: Callable[[], None] | None = None) -> None:
        """Return once each is stored, one way or the other. `finish` is committed with the last, or else after it."""
        async with self._busy:
            before = self._locked.copy(), self._refused.copy()
            together = finish if messages and not self._out else None
            try:
                left = await self._accept(messages, together)
            except Fenced:  # the cursor is another listener's now, but the platform may never hand it these messages
                await self._accept(messages)
                raise
            if left:
                await self._defer(left, before)
            if finish and (left or not together):
                await self._calls(finish)

    async def _defer(self, left: list[Incoming], before: tuple[set[str], set[Author]]) -> None:
        if self._full or self._deferred + len(left) > MOST_DEFERRED:
            code = "backlog_full" if self._refused else "conversation_locked"
            self._locked, self._refused = before
            raise Deaf(code, retry_after=BETWEEN_TRIES.longest)
        await self._calls(partial(listener_state.defer, self._channel, left))
        self._deferred += len(left)
        self._has_deferred.set()

    async def admit_deferred(self) -> None:
        """Call before the first `admit`: an earlier listener may have left some."""
        async with self._busy:
            messages = await self._calls(partial(listener_state.deferred, self._channel))
            self._locked, self._refused, self._out = set(), set(), set()
            left = set(map(id, await self._accept(messages)))
            if stored := [message for message in messages if id(message) not in left]:
                await self._calls(partial(listener_state.forget_deferred, self._channel, stored))
            self._deferred = len(left)
            self._has_deferred.set() if left else self._has_deferred.clear()

    async def keep_admitting(self) -> NoReturn:
        while True:
            await self._has_deferred.wait()
            began = time.monotonic()
            while self._deferred:
                await asyncio.sleep(BETWEEN_TRIES.after_seconds(time.monotonic() - began))
                await self.admit_deferred()

    async def _accept(self, messages: Sequence[Incoming], finish: Callable[[], None] | None = None) -> list[Incoming]:
        """Returns those that did not get in, in order. None passes an earlier one that is still out."""
        out: set[int] = set()
        self._full = False
        for start in range(0, len(messages), BATCH_SIZE):
            some = messages[start : start + BATCH_SIZE]
            out |= {id(message) for message in some if message.conversation in self._locked}
            some = [message for message in some if id(message) not in out]
            completes = start + BATCH_SIZE >= len(messages) and not out
            admissions = await self._calls(partial(accept, some, self._refused, finish if completes else None))
            for message, admission in zip(some, admissions, strict=True):
                if admission is SKIPPED:
                    self._locked.add(message.conversation)
                elif isinstance(admission, BacklogFull):
                    self._refused.add(message.author)
                    self._full |= not isinstance(admission, OverShare)
                else:
                    continue
                out.add(id(message))
        self._out |= {message.message_id for message in messages if id(message) in out}
        # An edit or a deletion has to wait for its message.
        return [one for one in messages if id(one) in out or (heard(one).change and one.message_id in self._out)]
