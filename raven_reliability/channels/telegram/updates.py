"""Read one update into a message for the inbox."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from outbox.content import MAX_ID_LENGTH, Attachment
from raven_reliability.channels.telegram.api import Account
from raven_reliability.channels.telegram.places import Place
from turns.incoming import Heard

# What reading an update of the wrong shape raises.
UNREADABLE = (AttributeError, LookupError, TypeError, ValueError)
RETENTION_SECONDS = 25 * 3600  # Telegram keeps an update for 24 hours

COMMAND_FOR = re.compile(r"\s*(/\w+)@(\w+)", re.ASCII)
# An animation comes with a `document` too, so the first match wins.
FILES = {
    "photo": "image/jpeg",
    "animation": "video/mp4",
    "video": "video/mp4",
    "video_note": "video/mp4",
    "voice": "audio/ogg",
    "audio": None,
    "document": None,
    "sticker": None,
}
# What has no words of its own is named, with these of its fields.
DESCRIBED = {
    "sticker": ("emoji",),
    "venue": ("title", "address"),
    "location": ("latitude", "longitude"),
    "contact": ("first_name", "last_name", "phone_number"),
    "poll": ("question",),
    "dice": ("emoji", "value"),
    "checklist": ("title",),
    "game": ("title",),
    "story": (),
    "paid_media": (),
}
# Telegram's own notes about a chat, which nobody wrote.
SERVICE = re.compile(r"(new|left|delete)_chat_|migrate_|pinned_|(general_)?forum_topic_|video_chat_|\w+_chat_created")


@dataclass(frozen=True)
class Reader:
    channel: str
    account: Account
    allows: Callable[[str], bool]

    def read(self, update: Any, backlog: bool) -> Heard | None:
        """None if it is not for us. Raises one of UNREADABLE."""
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
        private = not place.is_group or bool(place.direct_topic_id)
        written = message.get("text") or message.get("caption") or ""
        command = COMMAND_FOR.match(written)
        if command and command[2].lower() != self.account.username.lower() and not private:
            return None
        text, mentioned = self._without_our_name(written)
        description, attachments = _describe(message), _files(message)
        if not (written or description or attachments):
            raise ValueError("no content that we know")
        return Heard(
            channel=self.channel,
            conversation=place.conversation,
            message_id=f"{self.account.id}:{place.message_id}",  # each bot has its own numbers for a private chat
            text="\n".join(filter(None, [text, description, *_hidden_links(message)])),
            sender=str(sender),
            attachments=attachments,
            context=place.model_dump(exclude_none=True),
            addressed=private or mentioned or self._points_at_us(message),
            written_at=_written_at(message) if backlog else None,
        )

    def _without_our_name(self, text: str) -> tuple[str, bool]:
        if not self.account.username:
            return text, False
        name = f"@{re.escape(self.account.username)}(?![A-Za-z0-9_])"
        rest, count = re.subn(rf"^\s*(/\w+){name}|(?<![A-Za-z0-9_/]){name}[,:]? ?", r"\1", text, flags=re.IGNORECASE)
        return (rest.strip(), True) if count else (text, False)

    def _points_at_us(self, message: dict[str, Any]) -> bool:
        replied = message.get("reply_to_message") or {}
        # Every message in a topic "replies" to the note of its creation.
        people = [] if "forum_topic_created" in replied else [replied.get("from")]
        people += [entity.get("user") for entity in _entities(message)]
        return any(person and person.get("id") == self.account.id for person in people)


def _number(value: Any) -> int:
    if type(value) is not int:
        raise TypeError("not an id")
    return value


def _direct_topic(message: dict[str, Any], sender: int) -> int | None:
    """A channel's direct messages are all in one chat. Telegram numbers each subscriber's topic with their id."""
    if topic := message.get("direct_messages_topic"):
        return _number(topic["topic_id"])
    return sender if message["chat"].get("is_direct_messages") else None


def _entities(message: dict[str, Any]) -> list[dict[str, Any]]:
    return message.get("entities") or message.get("caption_entities") or []


def _hidden_links(message: dict[str, Any]) -> list[str]:
    return [f"[link: {entity['url']}]" for entity in _entities(message) if entity.get("url")]


def _describe(message: dict[str, Any]) -> str:
    for kind, fields in DESCRIBED.items():
        if kind in message:
            details = ", ".join(str(message[kind][field]) for field in fields if field in message[kind])
            return f"[{kind}: {details}]" if details else f"[{kind}]"
    return ""


def _files(message: dict[str, Any]) -> tuple[Attachment, ...]:
    """A file's download address holds the token, so the reference is its id."""
    for kind, usual_type in FILES.items():
        if found := message.get(kind):
            file = found[-1] if kind == "photo" else found  # a photo's sizes end with the largest
            name, type = (file.get("file_name") or kind)[:MAX_ID_LENGTH], file.get("mime_type") or usual_type
            return (Attachment(url=f"telegram-file:{file['file_id']}", type=type, name=name),)
    return ()


def _written_at(message: dict[str, Any]) -> datetime | None:
    """Dates are rounded down to the second. One that no queued update could have tells us nothing."""
    date = message.get("date")
    if type(date) is int and time.time() - RETENTION_SECONDS < date < time.time():
        return datetime.fromtimestamp(date + 1, UTC)
    return None
