"""Progress that fades by itself: a draft in a private chat, and typing wherever there is none."""

import time
import zlib
from typing import Any

from outbox.transport import Outcome, Outgoing
from raven_reliability.channels.answers import SENT, Refusal
from raven_reliability.channels.fading import briefly
from raven_reliability.channels.telegram.api import Bot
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
            return await briefly(send_text(bot, "sendMessageDraft", message, draft_id=draft_id, **_address(place)))
        except Refusal as refusal:
            self._no_drafts.add(place, refusal.retry_after or REFUSED_DRAFTS_SECONDS)
            return Outcome(outcome="retry", code=refusal.code)

    async def type(self, bot: Bot, message: Outgoing, place: Place) -> Outcome:
        seconds: float = TYPING_SHARED_SECONDS
        try:
            outcome = await briefly(bot.call("sendChatAction", action="typing", **_address(place)))
        except Refusal as refusal:
            if refusal.outcome.outcome != "retry":
                raise
            outcome, seconds = SENT, max(seconds, refusal.retry_after or 0)
        if outcome == SENT:
            self._no_typing.add(place, seconds)
        return outcome


def _address(place: Place) -> dict[str, Any]:
    return {"chat_id": place.chat_id, "message_thread_id": place.topic_id}
