"""Read what a person wrote out of an event."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import dropwhile
from typing import Any

from outbox.base.content import MAX_ID_LENGTH
from raven_reliability.channels.matrix import mentions
from raven_reliability.channels.matrix.api import Json, dig
from raven_reliability.channels.matrix.media import ENCRYPTED, FILES
from raven_reliability.channels.matrix.places import Place
from raven_reliability.channels.matrix.rendering import TAG
from raven_reliability.channels.matrix.rooms import ENCRYPTION
from raven_reliability.channels.reading import Reading, string
from turns.intake.incoming import Heard

REDACTION = "m.room.redaction"
FRESH_MILLISECONDS = 2000
MOST_AUTHORS = 200


@dataclass
class Room:
    """A room as it stood at the event that is being read."""

    id: str
    members: dict[str, str]  # joined or invited, with their display names
    encrypted: bool = False
    # Of its latest messages, by event id. Not every client says whom a reply answers.
    authors: dict[str, str] = field(default_factory=dict)

    @property
    def is_direct(self) -> bool:
        return len(self.members) <= 2

    def apply(self, event: Json) -> None:
        if event.get("type") == ENCRYPTION and event.get("state_key") == "":
            self.encrypted = True
        elif event.get("type") == "m.room.member" and isinstance(user := event.get("state_key"), str):
            if dig(event, "content", "membership") in ("join", "invite"):
                self.members[user] = str(dig(event, "content", "displayname") or "")
            else:
                self.members.pop(user, None)
        elif event.get("type") == "m.room.message":
            self.authors[event["event_id"]] = event["sender"]
            if len(self.authors) > MOST_AUTHORS:
                del self.authors[next(iter(self.authors))]


def read_message(channel: str, me: str, room: Room, event: Json) -> Heard | None:
    """None for a bot's message or a deleted one. Raises if it has no place to answer in."""
    content, relation = event["content"], dig(event, "content", "m.relates_to", "rel_type")
    # Another installation's endings are no notices, since they must notify. Its tag tells them from a person's words.
    if dig(event, "unsigned", "redacted_because") or content.get("msgtype") == "m.notice" or TAG in content:
        return None
    if relation == "m.replace":
        return _read_edit(channel, me, room, event)
    if relation == "m.thread":
        thread = content["m.relates_to"]["event_id"]
    else:  # in a group we answer in a thread, but none can start from an event that has a relation
        thread = None if room.is_direct or relation else event["event_id"]
    place, context = Place(room.id, thread), {"event": event["event_id"], "sender": event["sender"]}
    if (relation == "m.thread" and not thread) or not Place.read(place.conversation, context):
        raise ValueError("no place to answer in")
    if replied_to := _replied_to(content):
        context["reply_to"] = replied_to
    reading = Reading()
    words = words_in(reading, event)
    text, mentioned = mentions.without_ours(words, content, me, room.members.get(me, ""))
    for_others = not room.is_direct and text == words and _is_for_others(me, room, event, words, mentioned)
    return reading.heard(
        text,
        mentioned=mentioned,
        channel=channel,
        conversation=place.conversation,
        message_id=event["event_id"],
        sender=event["sender"],
        sender_name=(room.members.get(event["sender"]) or event["sender"])[:MAX_ID_LENGTH],
        direct=room.is_direct,
        room=room.id,
        in_thread=relation == "m.thread",
        context=context,
        wants_context=relation == "m.thread" or bool(replied_to),
        addressed=room.is_direct or (mentioned and not for_others),
        for_others=for_others,
        written_at=_written_at(event),
    )


def read_deletion(channel: str, room: Room, event: Json) -> Heard | None:
    """Whoever sent it, since the homeserver has checked that they may. Room version 11 moved its target."""
    target = event.get("redacts") or dig(event, "content", "redacts")
    return Heard(text="", **_change("deleted", channel, room, event, target)) if target else None


def _read_edit(channel: str, me: str, room: Room, event: Json) -> Heard | None:
    if not isinstance(content := event["content"].get("m.new_content"), dict):
        return None
    reading, target = Reading(), event["content"]["m.relates_to"]["event_id"]
    words = words_in(reading, event | {"content": content})
    text, mentioned = mentions.without_ours(words, content, me, room.members.get(me, ""))
    return reading.heard(text, mentioned=mentioned, **_change("edited", channel, room, event, target))


def _change(change: str, channel: str, room: Room, event: Json, target: Any) -> Json:
    """It does not say in which thread its message is. That is found by the room."""
    where = {"channel": channel, "conversation": room.id, "room": room.id}
    return {"change": change, "message_id": target, "sender": event["sender"], **where}


def _replied_to(content: Json) -> str | None:
    """A message in a thread also poses as a reply, for clients that have no threads."""
    target = dig(content, "m.relates_to", "m.in_reply_to", "event_id")
    is_real = isinstance(target, str) and not content["m.relates_to"].get("is_falling_back")
    return target[:MAX_ID_LENGTH] if is_real else None


def _is_for_others(me: str, room: Room, event: Json, words: str, mentioned: bool) -> bool:
    """For words that do not name us. A reply to us counts as a mention, but may still begin with another's name."""
    content, replied_to = event["content"], _replied_to(event["content"])
    begins_so = mentions.begins_with_another(words, content, me, room.members.get(me, ""))
    author = room.authors.get(replied_to or "")
    if mentioned or author == me:
        return begins_so and bool(replied_to)
    return begins_so or bool({author, *mentions.users_in(words, content)} - {None, event["sender"]})


def words_in(reading: Reading, event: Json) -> str:
    """Its writer's own. Its file is attached to `reading`."""
    return _without_quote(reading.part(partial(_words, reading), event), event["content"])


def _words(reading: Reading, event: Json) -> str:
    """Its file or location is attached on the way."""
    content = event["content"]
    body, kind = string(content["body"]), content.get("msgtype")
    is_file = kind in FILES or event["type"] == "m.sticker"
    if is_file or kind == "m.location":
        reading.part(partial(_attach, reading), content)
    # A file's body is a caption only where it differs from its name.
    return "" if is_file and body == (content.get("filename") or body) else body


def _attach(reading: Reading, content: Json) -> str:
    if content.get("msgtype") == "m.location":
        reading.attach(content["geo_uri"])
    else:
        address = content["file"]["url"] + ENCRYPTED if content.get("file") else content["url"]
        reading.attach(address, dig(content, "info", "mimetype"), content.get("filename") or content["body"])
    return ""


def _without_quote(text: str, content: Json) -> str:
    """Older clients start a reply with a copy of what it answers."""
    if dig(content, "m.relates_to", "m.in_reply_to") and text.startswith(("> <@", "> * <@")):
        return "\n".join(dropwhile(lambda line: line.startswith(">"), text.split("\n"))).lstrip("\n")
    return text


def _written_at(event: Json) -> datetime | None:
    """From its age, which does not depend on the homeserver's clock agreeing with ours."""
    age = dig(event, "unsigned", "age")
    is_old = isinstance(age, int) and age > FRESH_MILLISECONDS
    return datetime.now(UTC) - timedelta(milliseconds=age) if is_old else None
