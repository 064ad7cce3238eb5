"""Read one update into a message for the inbox."""

import re
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from raven_reliability.channels.reading import joined
from raven_reliability.channels.strangers import Allows
from raven_reliability.channels.telegram.api import Account
from raven_reliability.channels.telegram.buttons import click_in
from raven_reliability.channels.telegram.content import SERVICE, Content, Json
from raven_reliability.channels.telegram.places import Place
from raven_reliability.channels.telegram.quotes import forward_in, name_of, replied_to_id, reply_in
from turns.intake.incoming import Heard

KINDS = ["message", "edited_message", "callback_query"]
RETENTION_SECONDS = 25 * 3600  # Telegram keeps an update for 24 hours

COMMAND_FOR = re.compile(r"\s*(/\w+)@(\w+)", re.ASCII)
MENTION = re.compile(r"(?<![\w/])@[A-Za-z]\w", re.ASCII)


@dataclass(frozen=True)
class Reader:
    channel: str
    account: Account
    allows: Allows

    def read(self, update: Any, backlog: bool) -> Heard | None:
        """None if it is not for us. Raises one of UNREADABLE if it has no sender or no place to answer in."""
        if "callback_query" in update:
            return self._click(update["callback_query"])
        if "edited_message" in update:
            edited = self._message(update["edited_message"], backlog, is_new=False)
            return edited and edited.model_copy(update={"change": "edited"})
        if "message" not in update and update.keys() - {"update_id"}:
            return None  # queued before we said which kinds we want
        return self._message(update["message"], backlog)

    def _click(self, query: Json) -> Heard | None:
        if not (click := click_in(query)) or not self._may_speak(query["from"]):
            return None
        envelope = self._envelope(query["from"], _place(query["message"], query["from"]["id"]))
        return Heard(text="", message_id=f"click:{query['id']}", click=click, **envelope)

    def _message(self, message: Json, backlog: bool, *, is_new: bool = True) -> Heard | None:
        if message.get("sender_chat") or any(map(SERVICE.match, message)):
            return None
        if not self._may_speak(message["from"], f"{message.get('message_id')}:{message.get('date')}" if is_new else ""):
            return None
        place = _place(message, message["from"]["id"])
        envelope = self._envelope(message["from"], place) | {
            "message_id": f"{self.account.id}:{place.message_id}",  # each bot has its own numbers for a private chat
            "context": place.model_dump(exclude_none=True),
            "album": str(message.get("media_group_id") or ""),
            "written_at": _written_at(message) if backlog else None,
        }
        if message.get("forward_origin"):
            return Heard(text="", forwarded=True, addressed=place.is_direct, **forward_in(message), **envelope)
        content = Content()
        words, extras = content.words(message), content.extras(message)
        command = COMMAND_FOR.match(words)
        if command and command[2].lower() != self.account.username.lower() and not place.is_direct:
            return None
        words, named = self._without_our_name(words)
        mentioned = named or self.account.id in content.mentioned_ids
        for_others = not (place.is_direct or mentioned) and self._is_for_others(message, words, content)
        return content.heard(
            joined([words, extras], "\n"),
            mentioned=mentioned,
            addressed=place.is_direct or mentioned or (replied_to_id(message) == self.account.id and not for_others),
            for_others=for_others,
            **reply_in(message),
            **envelope,
        )

    def _may_speak(self, user: Json, new_message: str = "") -> bool:
        is_a_person = _number(user["id"]) != self.account.id and not user.get("is_bot")
        return is_a_person and self.allows(str(user["id"]), new_message)

    def _envelope(self, user: Json, place: Place) -> Json:
        return {
            "channel": self.channel,
            "conversation": place.conversation,
            "sender": str(user["id"]),
            "sender_name": name_of(user) or ("" if place.is_direct else str(user["id"])),
            "direct": place.is_direct,
        }

    def _is_for_others(self, message: Json, words: str, content: Content) -> bool:
        """A reply to us may speak of someone, as in "assign it to @bob". It speaks to them if it begins so."""
        author = replied_to_id(message)
        if author == self.account.id:
            return bool(MENTION.match(words.lstrip())) or content.begins_with_a_mention
        return author not in (None, message["from"]["id"]) or bool(MENTION.search(words) or content.mentioned_ids)

    def _without_our_name(self, text: str) -> tuple[str, bool]:
        if not self.account.username:
            return text, False
        name = f"@{re.escape(self.account.username)}(?![A-Za-z0-9_])"
        rest, count = re.subn(rf"^\s*(/\w+){name}|(?<![A-Za-z0-9_/]){name}[,:]? ?", r"\1", text, flags=re.IGNORECASE)
        return (rest.strip(), True) if count else (text, False)


def _place(message: Json, sender: int) -> Place:
    return Place(
        chat_id=message["chat"]["id"],
        # Ordinary reply chains have a thread id too, which cannot be sent to.
        topic_id=_number(message["message_thread_id"]) if message.get("is_topic_message") else None,
        direct_topic_id=_direct_topic(message, sender),
        message_id=_number(message["message_id"]),
    )


def _number(value: Any) -> int:
    if type(value) is not int:
        raise TypeError("not an id")
    return value


def _direct_topic(message: Json, sender: int) -> int | None:
    """A channel's direct messages are all in one chat. Telegram numbers each subscriber's topic with their id."""
    if topic := message.get("direct_messages_topic"):
        return _number(topic["topic_id"])
    return sender if message["chat"].get("is_direct_messages") else None


def _written_at(message: Json) -> datetime | None:
    """Dates are rounded down to the second. One that no queued update could have tells us nothing."""
    date = message.get("date")
    if type(date) is int and time.time() - RETENTION_SECONDS < date < time.time():
        return datetime.fromtimestamp(date + 1, UTC)
    return None
