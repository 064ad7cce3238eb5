"""Long polling. Asking for an offset makes Telegram forget all before it, so only a stored offset is ever asked for."""

import asyncio
import time
from typing import Any

from raven_reliability.channels.chat import Deaf, Inlet
from raven_reliability.channels.reading import UNREADABLE
from raven_reliability.channels.telegram import buttons
from raven_reliability.channels.telegram.api import Bot
from raven_reliability.channels.telegram.bundles import Bundles
from raven_reliability.channels.telegram.content import Json
from raven_reliability.channels.telegram.updates import KINDS, Reader
from turns.intake.incoming import Heard

BATCH_SIZE = 100  # Telegram's most
MOST_UNCONFIRMED = BATCH_SIZE // 2  # so that every poll has room for new updates
POLL_SECONDS = 25
FIRST_POLL_SECONDS = 1  # so that a channel which can hear again soon says so
GRACE_SECONDS = 10  # after which a silent connection is taken for dead
IDLE_SECONDS = 0.2  # between polls that bring nothing, should a server answer them at once


async def poll(bot: Bot, reader: Reader, inlet: Inlet) -> None:
    backlog, bundles = True, Bundles()
    previous: list[Any] = []
    while True:
        began_at = time.monotonic()
        updates = await _fetch(bot, _offset(inlet.cursor, reader), FIRST_POLL_SECONDS if backlog else POLL_SECONDS)
        # An update comes again if it has no id, or while a bundle keeps it unconfirmed. It is read once.
        fresh = [update for update in updates if update not in previous]
        read, skipped = _read(fresh, reader, backlog)
        messages = bundles.join(read)
        await inlet.accept(messages, cursor=_cursor_after(updates, reader, bundles), skipped=skipped)
        await buttons.acknowledge(bot, inlet, fresh)
        backlog, previous = backlog and bool(fresh) and len(updates) >= BATCH_SIZE, updates
        if not fresh:
            await asyncio.sleep(began_at + IDLE_SECONDS - time.monotonic())


async def _fetch(bot: Bot, offset: int | None, seconds: int) -> list[Any]:
    async with asyncio.timeout(seconds + GRACE_SECONDS):
        updates = await bot.call("getUpdates", offset=offset, limit=BATCH_SIZE, timeout=seconds, allowed_updates=KINDS)
    if not isinstance(updates, list):
        raise Deaf("unreadable_answer")
    return updates


def _read(updates: list[Any], reader: Reader, backlog: bool) -> tuple[list[tuple[Json, Heard]], int]:
    messages, skipped = [], 0
    for update in updates:
        try:
            if message := reader.read(update, backlog):
                messages.append((update, message))
        except UNREADABLE:
            skipped += 1
    return messages, skipped


def _offset(cursor: Any, reader: Reader) -> int | None:
    """Another bot's offset would confirm updates that we never saw."""
    match cursor:
        case {"bot": reader.account.id, "offset": int(offset)}:
            return offset
    return None


def _cursor_after(updates: list[Any], reader: Reader, bundles: Bundles) -> dict[str, int] | None:
    """From this batch alone: after a quiet week, ids start again from anywhere."""
    for update in reversed(updates):
        match update:
            case {"update_id": int(number)} if number >= 0:
                awaited = [first for first in bundles.first_update_ids() if 0 <= number - first < MOST_UNCONFIRMED]
                return {"bot": reader.account.id, "offset": min(awaited, default=number + 1)}
    return None
