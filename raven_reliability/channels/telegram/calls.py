"""The calls that show something in a chat: a post, the reaction and the typing indicator."""

import asyncio
import time
from typing import Any

from aiohttp import ClientError

from outbox.transport import MessageType, Outcome, Outgoing
from raven_reliability.channels.answers import SENT, Refusal
from raven_reliability.channels.telegram.api import Bot, ChatMoved
from raven_reliability.channels.telegram.places import Place
from raven_reliability.channels.telegram.rendering import plain, render

EYES = [{"type": "emoji", "emoji": "👀"}]
NOTHING_TO_CLEAN = {"message_gone", "no_reaction", "chat_gone", "chat_upgraded", "topic_gone"}

TYPING_EVERY_SECONDS = 4  # it shows for 5
TYPING_SHARED_SECONDS = 3  # for this long, one call serves all of a conversation's turns
TYPING_TIMEOUT_SECONDS = 2  # the answer waits behind it


async def post(bot: Bot, message: Outgoing, place: Place) -> Outcome:
    """A 400 proves that nothing was shown, so a second call within this attempt repeats nothing."""
    try:
        return Outcome(outcome="sent", receipt=await _post(bot, message, place))
    except ChatMoved as upgrade:
        moved = Place(chat_id=upgrade.chat_id, topic_id=place.topic_id)  # message ids do not survive an upgrade
    return Outcome(outcome="sent", receipt=await _post(bot, message, moved), context=moved.model_dump())


async def _post(bot: Bot, message: Outgoing, place: Place) -> dict[str, Any]:
    arguments: dict[str, Any] = {
        "chat_id": place.chat_id,
        "message_thread_id": place.topic_id,
        "direct_messages_topic_id": place.direct_topic_id,
        "link_preview_options": {"is_disabled": True},  # or Telegram would fetch any address that an agent writes
    }
    if place.is_group and place.message_id and not message.index:
        arguments["reply_parameters"] = {"message_id": place.message_id, "allow_sending_without_reply": True}
    styled, fallback = (form(message.part["text"], message.preface) for form in (render, plain))
    try:
        result = await bot.call("sendMessage", **arguments, **styled)
    except Refusal as refusal:
        if refusal.code != "bad_request" or isinstance(refusal, ChatMoved) or styled == fallback:
            raise
        result = await bot.call("sendMessage", **arguments, **fallback)
    number = result.get("message_id") if isinstance(result, dict) else None
    return {"chat_id": place.chat_id, "message_id": number if type(number) is int else None}


async def react(bot: Bot, message: Outgoing, place: Place) -> Outcome:
    """Place the reaction, or remove it. Either replaces the bot's whole list, so a repeat is harmless."""
    removing = message.type == MessageType.CLEANUP
    if not place.message_id:
        return SENT if removing else Outcome(outcome="rejected", code="message_gone")
    reaction = [] if removing else EYES
    try:
        await bot.call("setMessageReaction", chat_id=place.chat_id, message_id=place.message_id, reaction=reaction)
    except Refusal as refusal:
        if removing and (refusal.code in NOTHING_TO_CLEAN or refusal.status == 403 or isinstance(refusal, ChatMoved)):
            return SENT
        return refusal.outcome.model_copy(update={"scope": "channel"})  # a throttle holds back only its own type
    return SENT


class TypingIndicator:
    """Keeps a Retry-After for typing to itself. If the outbox knew of it, it would delay the answer too."""

    def __init__(self) -> None:
        self._skip_until: dict[str, float] = {}

    def should_skip(self, place: Place) -> bool:
        """A channel's direct messages have no typing action."""
        return bool(place.direct_topic_id) or self._skip_until.get(place.conversation, 0) > time.monotonic()

    async def show(self, bot: Bot, place: Place) -> Outcome:
        seconds: float = TYPING_SHARED_SECONDS
        try:
            async with asyncio.timeout(TYPING_TIMEOUT_SECONDS):
                await bot.call(
                    "sendChatAction", chat_id=place.chat_id, message_thread_id=place.topic_id, action="typing"
                )
        except (ClientError, OSError):
            return Outcome(outcome="retry", code="unreachable")
        except Refusal as refusal:
            if refusal.outcome.outcome == "unknown":
                return Outcome(outcome="retry", code=refusal.code)
            if refusal.outcome.outcome != "retry":
                raise
            seconds = max(seconds, refusal.retry_after or 0)
        now = time.monotonic()
        self._skip_until = {key: until for key, until in self._skip_until.items() if until > now}
        self._skip_until[place.conversation] = now + seconds
        return SENT
