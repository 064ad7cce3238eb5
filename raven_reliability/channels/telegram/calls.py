"""The calls that leave something in a chat, a post or the reaction, and those that take it away."""

from typing import Any

from outbox.transport import Indicator, MessageType, Outcome, Outgoing
from raven_reliability.channels.answers import SENT, Refusal
from raven_reliability.channels.telegram.api import Bot, ChatMoved
from raven_reliability.channels.telegram.buttons import NO_BUTTONS, keyboard
from raven_reliability.channels.telegram.files import send_document
from raven_reliability.channels.telegram.places import Place
from raven_reliability.channels.telegram.rendering import plain, render

EYES = [{"type": "emoji", "emoji": "👀"}]
NOTHING_TO_CLEAN = {"message_gone", "no_reaction", "not_modified", "chat_gone", "chat_upgraded", "topic_gone"}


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
    }
    if place.is_group and place.message_id and not message.index:
        arguments["reply_parameters"] = {"message_id": place.message_id, "allow_sending_without_reply": True}
    if message.choices:
        arguments["reply_markup"] = keyboard(message.key, message.choices)
    if message.file:
        result = await send_document(bot, message, **arguments)
    else:  # with previews, Telegram would fetch any address that an agent writes
        result = await send_text(bot, "sendMessage", message, link_preview_options={"is_disabled": True}, **arguments)
    number = result.get("message_id") if isinstance(result, dict) else None
    return {"chat_id": place.chat_id, "message_id": number if type(number) is int else None}


async def send_text(bot: Bot, method: str, message: Outgoing, **arguments: Any) -> Any:
    """Styled, or as plain text if Telegram refuses that."""
    styled, fallback = (form(message.part["text"], message.preface) for form in (render, plain))
    try:
        return await bot.call(method, **arguments, **styled)
    except Refusal as refusal:
        if refusal.code != "bad_request" or isinstance(refusal, ChatMoved) or styled == fallback:
            raise
    return await bot.call(method, **arguments, **fallback)


async def react(bot: Bot, message: Outgoing, place: Place) -> Outcome:
    """It replaces the bot's whole list, so a repeat is harmless."""
    if not place.message_id:
        return Outcome(outcome="rejected", code="message_gone")
    try:
        await bot.call("setMessageReaction", chat_id=place.chat_id, message_id=place.message_id, reaction=EYES)
    except Refusal as refusal:
        return _for_its_type_alone(refusal)
    return SENT


async def clean_up(bot: Bot, message: Outgoing, place: Place) -> Outcome:
    """Remove a question's buttons, or else the reaction."""
    try:
        match message.target:
            case Indicator(type=MessageType.QUESTION, receipt={"chat_id": chat_id, "message_id": number}) if number:
                await bot.call("editMessageReplyMarkup", chat_id=chat_id, message_id=number, reply_markup=NO_BUTTONS)
            case Indicator(type=MessageType.REACTION) if place.message_id:
                await bot.call("setMessageReaction", chat_id=place.chat_id, message_id=place.message_id, reaction=[])
    except Refusal as refusal:
        if not (refusal.code in NOTHING_TO_CLEAN or refusal.status == 403 or isinstance(refusal, ChatMoved)):
            return _for_its_type_alone(refusal)
    return SENT


def _for_its_type_alone(refusal: Refusal) -> Outcome:
    """A throttle with the channel's scope holds back only messages of the same type."""
    return refusal.outcome.model_copy(update={"scope": "channel"})
