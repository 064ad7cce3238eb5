"""Read one update into a message for the inbox."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from raven_reliability.channels.reading import forwarded, joined
from raven_reliability.channels.telegram.api import Account
from raven_reliability.channels.telegram.content import Content
from raven_reliability.channels.telegram.places import Place
from turns.intake.incoming import Heard

RETENTION_SECONDS = 25 * 3600  # Telegram keeps an update for 24 hours

COMMAND_FOR = re.compile(r"\s*(/\w+)@(\w+)", re.ASCII)
# Telegram's own notes about a chat, which nobody wrote.
SERVICE = re.compile(
    r"(new|left|delete)_chat_|migrate_|pinned_|(general_)?forum_topic_|video_chat_|chat_owner_|checklist_tasks_"
    r"|poll_option_|suggested_post_(?!info)|(unique_)?gift|connected_website|write_access_|proximity_alert_"
    r"|\w+_(created|changed|completed|added|set|payment)$"
)


@dataclass(frozen=True)
class Reader:
    channel: str
    account: Account
    allows: Callable[[str], bool]

    def read(self, update: Any, backlog: bool) -> Heard | None:
        """None if it is not for us. Raises one of UNREADABLE if it has no sender or no place to answer in."""
        if "message" not in update and update.keys() - {"update_id"}:
            return None  # an edit or the like, queued before we asked for messages alone
        message = update["message"]
        if message.get("sender_chat") or any(map(SERVICE.match, message)):
            return None
        sender = _number(message["from"]["id"])
        if message["from"].get("is_bot") or sender == self.account.id or not self.allows(str(sender)):
            return None
        place = Place(
            chat_id=message["chat"]["id"],
            # Ordinary reply chains have a thread id too, which cannot be sent to.
            topic_id=_number(message["message_thread_id"]) if message.get("is_topic_message") else None,
            direct_topic_id=_direct_topic(message, sender),
            message_id=_number(message["message_id"]),
        )
        private, content = not place.is_group or bool(place.direct_topic_id), Content()
        words, extras = content.words(message), content.extras(message)
        if origin := message.get("forward_origin"):
            text, mentioned = joined([words, extras], "\n"), False
            text = forwarded(content.part(_author, origin), text) if text or content.files else ""
        else:
            command = COMMAND_FOR.match(words)
            if command and command[2].lower() != self.account.username.lower() and not private:
                return None
            words, named = self._without_our_name(words)
            text, mentioned = joined([words, extras], "\n"), named or self.account.id in content.mentioned_ids
        return content.heard(
            text,
            mentioned=mentioned,
            forwarded=bool(origin),
            channel=self.channel,
            conversation=place.conversation,
            message_id=f"{self.account.id}:{place.message_id}",  # each bot has its own numbers for a private chat
            sender=str(sender),
            context=place.model_dump(exclude_none=True),
            addressed=private or mentioned or self._replies_to_us(message),
            written_at=_written_at(message) if backlog else None,
        )

    def _without_our_name(self, text: str) -> tuple[str, bool]:
        if not self.account.username:
            return text, False
        name = f"@{re.escape(self.account.username)}(?![A-Za-z0-9_])"
        rest, count = re.subn(rf"^\s*(/\w+){name}|(?<![A-Za-z0-9_/]){name}[,:]? ?", r"\1", text, flags=re.IGNORECASE)
        return (rest.strip(), True) if count else (text, False)

    def _replies_to_us(self, message: dict[str, Any]) -> bool:
        match message.get("reply_to_message"):
            case {"from": {"id": self.account.id}, **rest}:
                return "forum_topic_created" not in rest  # every message in a topic "replies" to that note
        return False


def _number(value: Any) -> int:
    if type(value) is not int:
        raise TypeError("not an id")
    return value


def _direct_topic(message: dict[str, Any], sender: int) -> int | None:
    """A channel's direct messages are all in one chat. Telegram numbers each subscriber's topic with their id."""
    if topic := message.get("direct_messages_topic"):
        return _number(topic["topic_id"])
    return sender if message["chat"].get("is_direct_messages") else None


def _author(origin: dict[str, Any]) -> str:
    who = origin.get("sender_user") or origin.get("sender_chat") or origin.get("chat") or origin
    return joined((who.get(key, "") for key in ("title", "first_name", "last_name", "sender_user_name")), " ")


def _written_at(message: dict[str, Any]) -> datetime | None:
    """Dates are rounded down to the second. One that no queued update could have tells us nothing."""
    date = message.get("date")
    if type(date) is int and time.time() - RETENTION_SECONDS < date < time.time():
        return datetime.fromtimestamp(date + 1, UTC)
    return None
