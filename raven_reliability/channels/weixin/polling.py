"""Long polling. Sending a cursor may make iLink forget all before it, so only a stored cursor is ever sent."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from outbox.ids import digest
from raven_reliability.channels.answers import Refusal
from raven_reliability.channels.chat import Deaf, Inlet
from raven_reliability.channels.fading import briefly
from raven_reliability.channels.reading import UNREADABLE
from raven_reliability.channels.weixin.api import Bot, Json
from raven_reliability.channels.weixin.messages import Reader
from turns.intake.incoming import Heard

POLL_SECONDS = 35  # for which iLink holds a poll, unless it says that it takes longer
LONGEST_POLL_SECONDS = 300
GRACE_SECONDS = 10  # after which a silent connection is taken for dead
MOST_SILENT_POLLS = 3  # Tencent's own client takes such a poll for an empty one
BREAK_SECONDS = 1  # between two polls. What was written in a longer one may be older than a question
IDLE_SECONDS = 0.2  # between polls that move nothing, should a server answer them at once


async def poll(bot: Bot, reader: Reader, inlet: Inlet) -> None:
    # With a new login, why the last one could not hear is no longer true. Its first poll may take half a minute.
    if (cursor := _cursor(bot, _position(inlet.cursor, bot))) != inlet.cursor:
        await inlet.accept(cursor=cursor)
    with suppress(Refusal):
        await briefly(bot.call("msg/notifystart"))  # iLink keeps track of which bots are online
    seconds: float = POLL_SECONDS
    while True:
        began_at, position = time.monotonic(), _position(inlet.cursor, bot)
        answer = await _fetch(bot, reader, position, seconds)
        events, following = answer.get("msgs") or [], answer.get("get_updates_buf") or position
        if not (isinstance(events, list) and isinstance(following, str)):
            raise Deaf("unreadable_answer")
        answered_at = time.monotonic()
        messages, skipped = await _read(events, reader)
        await inlet.accept(messages, cursor=_cursor(bot, following), skipped=skipped)
        if time.monotonic() - answered_at > BREAK_SECONDS:
            reader.note_break()
        if isinstance(asked := answer.get("longpolling_timeout_ms"), int):
            seconds = min(max(asked / 1000, POLL_SECONDS), LONGEST_POLL_SECONDS)
        if not events or following == position:
            await asyncio.sleep(began_at + IDLE_SECONDS - time.monotonic())


async def _fetch(bot: Bot, reader: Reader, position: str, seconds: float) -> Json:
    for _ in range(MOST_SILENT_POLLS):
        try:
            async with asyncio.timeout(seconds + GRACE_SECONDS) as limit:
                return await bot.call("getupdates", get_updates_buf=position)
        except TimeoutError:
            if not limit.expired():  # no connection was made
                raise
            reader.note_break()
    raise Deaf("timeout")


async def _read(events: list[Any], reader: Reader) -> tuple[list[Heard], int]:
    messages, skipped = [], 0
    for event in events:
        try:
            if message := await reader.read(event):
                messages.append(message)
        except UNREADABLE:
            skipped += 1
    return messages, skipped


def _position(cursor: Any, bot: Bot) -> str:
    """Another bot's could pass over messages that we never saw."""
    match cursor:
        case {"bot": bot.login.account, "position": str(position)}:
            return position
    return ""


def _cursor(bot: Bot, position: str) -> dict[str, str]:
    return {"bot": bot.login.account, "login": digest(bot.login.token), "position": position}
