"""What a message holds: its words, files, stickers and polls, and the embeds in which bots write."""

import re
from functools import partial

from outbox.base.content import MAX_ID_LENGTH
from raven_reliability.channels.discord.api import Json
from raven_reliability.channels.discord.downloading import reference
from raven_reliability.channels.reading import Reading, joined, labelled, string
from turns.intake.incoming import Quote

USER = re.compile(r"<@!?([0-9]+)>")
EMOJI = re.compile(r"<a?(:\w+:)[0-9]+>")
WRITTEN = (0, 19, 20, 23)  # the types of a message, a reply, and a bot's answers to commands
LAST_KNOWN_TYPE = 55  # all others up to it are Discord's own remarks, such as "pinned a message"


def is_written(message: Json) -> bool:
    """A type that we do not know may be someone's message, which must not meet silence."""
    return (type := message.get("type", 0)) in WRITTEN or type > LAST_KNOWN_TYPE


def is_a_bots(message: Json) -> bool:
    return bool(message["author"].get("bot") or message["author"].get("system") or message.get("webhook_id"))


def name_of(user: Json, member: Json | None = None) -> str:
    names = ((member or {}).get("nick"), user.get("global_name"), user.get("username"), user["id"])
    return string(next(filter(None, names)))[:MAX_ID_LENGTH]


class Content(Reading):
    """`holder` is the message by which the files can be fetched: for a forward, the one that forwards."""

    def __init__(self, holder: Json) -> None:
        super().__init__()
        self.holder = holder

    def words(self, message: Json) -> str:
        """Take its files, and return all the rest as text."""
        self.parts(self._file, message.get("attachments"))
        return joined(
            [
                self.part(_typed, message),
                self.parts(partial(_embed, typed=message.get("content") or ""), message.get("embeds")),
                self.parts(self._component, message.get("components"), "\n"),
                self.parts(lambda sticker: f"[Sticker: {sticker['name']}]", message.get("sticker_items")),
                self.parts(_poll, message.get("poll")),
            ]
        )

    def _file(self, file: Json) -> str:
        url = reference(self.holder["channel_id"], self.holder["id"], file["id"])
        self.attach(url, file.get("content_type"), file.get("filename"))
        return ""

    def _component(self, component: Json) -> str:
        return component.get("content") or self.parts(self._component, component.get("components"), "\n")


def forwarded_in(message: Json) -> list[Json]:
    return [snapshot["message"] for snapshot in message.get("message_snapshots") or []]


def forward_of(original: Json, holder: Json) -> Quote | None:
    """Discord does not say who wrote it."""
    content = Content(holder)
    return content.quote(content.words(original), kind="forward", sender_name="")


def quote_of(message: Json, kind: str) -> Quote | None:
    content, author = Content(message), message["author"]
    forwards = (joined(["[Forwarded]", content.words(one)], "\n") for one in forwarded_in(message))
    text = joined([content.words(message), *forwards])
    return content.quote(text, kind=kind, sender=author["id"], sender_name=name_of(author, message.get("member")))


def _typed(message: Json) -> str:
    """As its reader sees it, with names in place of ids."""
    names = {user["id"]: name_of(user, user.get("member")) for user in message.get("mentions") or []}
    text = USER.sub(lambda found: f"@{names.get(found[1], found[1])}", message.get("content") or "")
    return EMOJI.sub(r"\1", text).strip()


def _embed(embed: Json, typed: str) -> str:
    if embed.get("type", "rich") != "rich" or (embed.get("url") and embed["url"] in typed):
        return ""  # the preview of a link
    title = labelled(embed.get("title", ""), embed["url"]) if embed.get("url") else embed.get("title", "")
    fields = [joined([field["name"], field["value"]], ": ") for field in embed.get("fields") or []]
    author, footer = embed.get("author") or {}, embed.get("footer") or {}
    return joined([author.get("name", ""), title, embed.get("description", ""), *fields, footer.get("text", "")], "\n")


def _poll(poll: Json) -> str:
    answers = (f"- {answer['poll_media'].get('text', '')}" for answer in poll["answers"])
    return joined([f"[Poll] {poll['question']['text']}", *answers], "\n")
