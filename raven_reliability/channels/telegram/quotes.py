"""What a message forwards, replies to or quotes, as the fields of a `Heard`."""

from typing import Any

from outbox.base.content import MAX_ID_LENGTH
from raven_reliability.channels.reading import UNREADABLE, joined
from raven_reliability.channels.telegram.content import SERVICE, Content, Json
from turns.intake.incoming import Quote


def forward_in(message: Json) -> Json:
    content = Content()
    quote = _quote("forward", message, content)
    return {"quotes": [quote], "incomplete": content.incomplete} if quote else {"unreadable": True}


def reply_in(message: Json) -> Json:
    """Where the sender picked a passage, that stands for the whole text. It is all we get of another chat's."""
    try:
        source, passage = _replied_to(message) or message.get("external_reply"), message.get("quote")
        if not (source or passage):
            return {}
        quote = _quote("quote" if passage else "reply", source or {}, Content(), passage)
    except UNREADABLE:
        quote = None
    return {"quotes": [quote]} if quote else {"omitted": True}


def replied_to_id(message: Json) -> Any:
    match _replied_to(message):
        case {"from": {"id": author}}:
            return author
    return None


def name_of(who: Json) -> str:
    """Of a user, a chat, or the origin of a forward whose author is hidden."""
    parts = [who.get(key) for key in ("title", "first_name", "last_name", "sender_user_name")]
    name = joined([part for part in parts if isinstance(part, str)], " ")
    return (name or str(who.get("username") or ""))[:MAX_ID_LENGTH]


def _replied_to(message: Json) -> Json | None:
    """Every message in a topic "replies" to the note that the topic was created."""
    source = message.get("reply_to_message")
    return source if isinstance(source, dict) and not any(map(SERVICE.match, source)) else None


def _quote(kind: str, source: Json, content: Content, passage: Json | None = None) -> Quote | None:
    text = joined([content.words(passage or source), content.extras(source)], "\n")
    author = _author(source)
    return content.quote(text, kind=kind, sender=str(author.get("id", "")), sender_name=name_of(author))


def _author(message: Json) -> Json:
    match message.get("forward_origin") or message.get("origin") or message:
        case {"sender_user": dict(who)} | {"sender_chat": dict(who)} | {"from": dict(who)} | {"chat": dict(who)}:
            return who
        case dict(hidden):
            return hidden
    return {}
