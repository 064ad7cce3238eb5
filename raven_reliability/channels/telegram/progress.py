"""Progress that fades by itself: a draft in a private chat, and typing wherever there is none."""

import asyncio
import time
import zlib
from collections.abc import Awaitable
from typing import Any

from aiohttp import ClientError

from outbox.transport import Outcome, Outgoing
from raven_reliability.channels.answers import SENT, Refusal
from raven_reliability.channels.telegram.api import BRIEF_SECONDS, Bot
from raven_reliability.channels.telegram.calls import send_text
from raven_reliability.channels.telegram.places import Place

TYPING_EVERY_SECONDS = 4  # it shows for 5, and a draft for 30
TYPING_SHARED_SECONDS = 3  # for this long, one call serves all of a conversation's turns
REFUSED_DRAFTS_SECONDS = 600


class Pauses:
    def __init__(self) -> None:
        self._until: dict[str, float] = {}

    def __contains__(self, place: Place) -> bool:
        return self._until.get(place.conversation, 0) > time.monotonic()

    def add(self, place: Place, seconds: float) -> None:
        now = time.monotonic()
        self._until = {key: until for key, until in self._until.items() if until > now}
        self._until[place.conversation] = now + seconds


class Progress:
    """Keeps a Retry-After, or a refusal of drafts, to itself. If the outbox knew of it, it would delay answers too."""

    def __init__(self) -> None:
        self._no_drafts, self._no_typing = Pauses(), Pauses()

    def can_draft(self, message: Outgoing, place: Place) -> bool:
        return bool(message.part.get("draft")) and not place.is_group and place not in self._no_drafts

    def should_type(self, place: Place) -> bool:
        """A channel's direct messages have no typing action."""
        return not place.direct_topic_id and place not in self._no_typing

    async def draft(self, bot: Bot, message: Outgoing, place: Place) -> Outcome:
        """After a refusal, such as an older server's 404, the next try is typing."""
        draft_id = zlib.crc32(message.key.encode()) >> 1 or 1
        try:
            return await _briefly(send_text(bot, "sendMessageDraft", message, draft_id=draft_id, **_address(place)))
        except Refusal as refusal:
            self._no_drafts.add(place, refusal.retry_after or REFUSED_DRAFTS_SECONDS)
            return Outcome(outcome="retry", code=refusal.code)

    async def type(self, bot: Bot, message: Outgoing, place: Place) -> Outcome:
        seconds: float = TYPING_SHARED_SECONDS
        try:
            outcome = await _briefly(bot.call("sendChatAction", action="typing", **_address(place)))
        except Refusal as refusal:
            if refusal.outcome.outcome != "retry":
                raise
            outcome, seconds = SENT, max(seconds, refusal.retry_after or 0)
        if outcome == SENT:
            self._no_typing.add(place, seconds)
        return outcome


def _address(place: Place) -> dict[str, Any]:
    return {"chat_id": place.chat_id, "message_thread_id": place.topic_id}


async def _briefly(call: Awaitable[Any]) -> Outcome:
    """The answer waits behind it. Whether it showed does not matter, so its outcome is never unknown."""
    try:
        async with asyncio.timeout(BRIEF_SECONDS):
            await call
    except (ClientError, OSError):
        return Outcome(outcome="retry", code="unreachable")
    except Refusal as refusal:
        if refusal.outcome.outcome != "unknown":
            raise
        return Outcome(outcome="retry", code=refusal.code)
    return SENT
