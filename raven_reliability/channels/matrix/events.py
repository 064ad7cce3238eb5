"""Read what a person wrote out of an event."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from html import unescape
from itertools import dropwhile
from urllib.parse import unquote

from raven_reliability.channels.matrix.api import Json, dig
from raven_reliability.channels.matrix.places import Place
from raven_reliability.channels.matrix.rooms import ENCRYPTION
from raven_reliability.channels.reading import Reading, string
from turns.intake.incoming import Heard

PILL = re.compile(r"""<a href=["']https://matrix\.to/#/([^"'?<>]+)[^<>]{0,500}>([^<]*)</a>""")
FILES = ("m.image", "m.file", "m.audio", "m.video")
FRESH_MILLISECONDS = 2000


@dataclass
class Room:
    """A room as it stood at the event that is being read."""

    id: str
    members: dict[str, str]  # joined or invited, with their display names
    encrypted: bool = False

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


def read_message(channel: str, me: str, room: Room, event: Json) -> Heard | None:
    """None for an edit, a bot's notice or a deleted message. Raises if it has no place to answer in."""
    content, relation = event["content"], dig(event, "content", "m.relates_to", "rel_type")
    if dig(event, "unsigned", "redacted_because") or relation == "m.replace" or content.get("msgtype") == "m.notice":
        return None
    reading = Reading()
    text = reading.part(partial(_words, reading), event)
    text, mentioned = _without_mention(_without_quote(text, content), content, me, room.members.get(me, ""))
    if relation == "m.thread":
        thread = content["m.relates_to"]["event_id"]
    else:  # in a group we answer in a thread, but none can start from an event that has a relation
        thread = None if room.is_direct or relation else event["event_id"]
    place, context = Place(room.id, thread), {"event": event["event_id"]}
    if (relation == "m.thread" and not thread) or not Place.read(place.conversation, context):
        raise ValueError("no place to answer in")
    return reading.heard(
        text,
        mentioned=mentioned,
        channel=channel,
        conversation=place.conversation,
        message_id=event["event_id"],
        sender=event["sender"],
        context=context,
        addressed=room.is_direct or mentioned,
        written_at=_written_at(event),
    )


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
        address = content.get("url") or dig(content, "file", "url")
        reading.attach(address, dig(content, "info", "mimetype"), content.get("filename") or content["body"])
    return ""


def _without_quote(text: str, content: Json) -> str:
    """Older clients start a reply with a copy of what it answers."""
    if dig(content, "m.relates_to", "m.in_reply_to") and text.startswith(("> <@", "> * <@")):
        return "\n".join(dropwhile(lambda line: line.startswith(">"), text.split("\n"))).lstrip("\n")
    return text


def _without_mention(text: str, content: Json, me: str, my_name: str) -> tuple[str, bool]:
    """In the plain body, a mention is our id or else just the label of the pill that the HTML has."""
    html = str(content.get("formatted_body", "")).rpartition("</mx-reply>")[2]
    labels = [unescape(label) for user, label in PILL.findall(html) if unquote(user) == me]
    listed = dig(content, "m.mentions", "user_ids")
    mentioned = bool(labels) or (isinstance(listed, list) and me in listed)
    link = rf"\[[^\[\]]*\]\(https://matrix\.to/#/{re.escape(me)}\)"
    rest, found = re.subn(rf"(?:{link}|{re.escape(me)}(?![\w-]|[.:]\w))[:,]? ?", "", text)
    if not found and labels and labels[0]:
        rest = re.sub(rf"(?<!\w)@?{re.escape(labels[0])}(?!\w)[:,]? ?", "", text, count=1)
    elif not found and mentioned and my_name:
        rest = re.sub(rf"^(@{re.escape(my_name)}(?!\w)[:,]?|{re.escape(my_name)}[:,]) ?", "", text)
    return text if rest == text else rest.strip(), mentioned or bool(found)


def _written_at(event: Json) -> datetime | None:
    """From its age, which does not depend on the homeserver's clock agreeing with ours."""
    age = dig(event, "unsigned", "age")
    is_old = isinstance(age, int) and age > FRESH_MILLISECONDS
    return datetime.now(UTC) - timedelta(milliseconds=age) if is_old else None
