"""This worker's share of the channels' listeners."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

from aiohttp import ClientError, ClientSession
from django.conf import settings

from outbox.base.backoff import Backoff
from outbox.base.content import as_code
from outbox.base.errors import Fenced, KeyReused
from outbox.messages.conversations import register_channels
from outbox.messages.queueing import announce
from raven_reliability.channels.chat import ChatTransport, Deaf, chat_channels
from raven_reliability.worker.admitting import Admitter
from raven_reliability.worker.commits import Calls
from raven_reliability.worker.tasks import Tasks
from turns.intake import listener_state
from turns.intake.incoming import Incoming, Known, Quote
from turns.intake.recalling import recall

log = logging.getLogger("raven_reliability.worker")

BETWEEN_TRIES = Backoff(0.5, 15)
HEARD_EVERY_SECONDS = 10  # how often "I can hear" is stored when there is nothing else to store
# A stranger's message moves the cursor too. After a small batch with nothing else, let the next one fill up.
SMALL_BATCH, FILL_SECONDS = 20, 0.2


class Listeners:
    def __init__(self, holder: str, tasks: Tasks, calls: Calls) -> None:
        self.holder, self.tasks, self.calls = holder, tasks, calls
        self.channels = chat_channels()
        self._renewed_at: dict[str, float] = {}  # of those that are ours
        self._registered = False

    def keep(self, now: datetime) -> None:
        if not self._registered:
            register_channels(self.channels)
            self._registered = True
        for name, transport in self.channels.items():
            ours = name in self._renewed_at
            if ours and time.monotonic() - self._renewed_at[name] < settings.LEASE_SECONDS / 4:
                continue
            if listener_state.claim_listener(name, self.holder, now):
                self._renewed_at[name] = time.monotonic()
                if not ours:
                    self.tasks.start({f"listen {name}": Listener(name, self.holder, transport, self.calls).run})
            elif ours:
                self._drop(name)

    def drop_lapsed(self) -> None:
        """While we are cut off another worker takes over, and Slack would share its events between both sockets."""
        for name, renewed_at in list(self._renewed_at.items()):
            if time.monotonic() - renewed_at > settings.LEASE_SECONDS:
                self._drop(name)

    def stop(self) -> None:
        """Give the claims up, so that another worker need not wait for them to lapse."""
        self.tasks.cancel(f"listen {name}" for name in self._renewed_at)
        if self._renewed_at:
            listener_state.release_listeners(self.holder)
        self.channels, self._renewed_at = {}, {}

    def _drop(self, name: str) -> None:
        self.tasks.cancel([f"listen {name}"])
        del self._renewed_at[name]


class Listener:
    """Runs one transport's `listen`, and is its inlet."""

    def __init__(self, channel: str, holder: str, transport: ChatTransport, calls: Calls) -> None:
        self.channel, self.holder, self.transport, self.calls = channel, holder, transport, calls
        self.cursor: Any = None
        self._admitter = Admitter(channel, calls)
        self._failures = self._strangers = 0
        self._heard_at = float("-inf")

    async def run(self, http: ClientSession) -> None:
        while True:
            trouble = await self._listen(http)
            code = as_code(trouble.code)
            if not self._failures:
                log.warning("listener.deaf", extra={"fields": {"channel": self.channel, "code": code}})
            self._failures, self._heard_at = self._failures + 1, float("-inf")
            with suppress(Exception):  # it is logged. Nothing may end this task while its claim is being renewed
                await self.calls(partial(listener_state.note_deaf, self.channel, self.holder, code))
            await asyncio.sleep(max(BETWEEN_TRIES.after_tries(self._failures), trouble.retry_after or 0))

    async def _listen(self, http: ClientSession) -> Deaf:
        try:
            self.cursor = await self.calls(partial(listener_state.stored_cursor, self.channel))
            await self._admitter.admit_deferred()
            tasks = [
                asyncio.create_task(job) for job in (self.transport.listen(self, http), self._admitter.keep_admitting())
            ]
            try:
                await next(asyncio.as_completed(tasks))
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
        except Deaf as trouble:
            return trouble
        except (ClientError, OSError):
            return Deaf("unreachable")
        except Fenced:
            return Deaf("replaced")  # the next renewal cancels this task, or wins the claim back
        except Exception:
            log.exception("listener.crashed", extra={"fields": {"channel": self.channel}})
            return Deaf("internal_error")
        return Deaf("disconnected")

    async def accept(self, messages: Sequence[Incoming] = (), *, cursor: Any = None, skipped: int = 0) -> None:
        moved = cursor not in (None, self.cursor)
        has_news = moved or skipped or time.monotonic() - self._heard_at > HEARD_EVERY_SECONDS
        note = partial(listener_state.note_heard, self.channel, self.holder, cursor, skipped)
        await self._admitter.admit(messages, note if has_news else None)
        if has_news:
            if self._failures:
                log.warning("listener.hearing", extra={"fields": {"channel": self.channel}})
            self.cursor, self._failures, self._heard_at = cursor if moved else self.cursor, 0, time.monotonic()
        before, self._strangers = self._strangers, self.transport.strangers.count
        if moved and not messages and 0 < self._strangers - before < SMALL_BATCH:
            await asyncio.sleep(FILL_SECONDS)

    async def remember(self, cursor: Any) -> None:
        await self.calls(partial(listener_state.store_cursor, self.channel, self.holder, cursor))
        self.cursor = cursor

    async def announce(self, conversation: str, key: str, text: str, context: dict[str, Any]) -> None:
        with suppress(KeyReused):  # said already, in words that have since been changed
            await self.calls(partial(announce, self.channel, conversation, key, text, (), context))

    async def known_conversations(self, seconds: float, limit: int) -> list[Known]:
        return await self.calls(partial(listener_state.known_conversations, self.channel, seconds, limit))

    async def recall(self, conversation: str, message_id: str) -> Quote | None:
        return await self.calls(partial(recall, self.channel, conversation, message_id))

    async def open_questions(self, keys: Sequence[str]) -> set[str]:
        return await self.calls(partial(listener_state.open_questions, keys))
