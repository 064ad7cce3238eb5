"""Read Discord's events, live or from history, into messages."""

import re
from datetime import datetime
from typing import Any

from raven_reliability.channels.discord.api import Json
from raven_reliability.channels.discord.buttons import click_in
from raven_reliability.channels.discord.content import (
    USER,
    Content,
    forward_of,
    forwarded_in,
    is_a_bots,
    is_written,
    name_of,
    quote_of,
)
from raven_reliability.channels.discord.directory import Directory
from raven_reliability.channels.discord.places import Place, made_at, seconds_between, snowflake
from raven_reliability.channels.reading import UNREADABLE
from raven_reliability.channels.strangers import Allows
from turns.intake.incoming import Heard, Quote

REPLY = 19  # a type of message
COMMENT_SECONDS = 5  # Discord sends a forward's comment as a second message, just after it
MOST_FORWARDS = 100  # that wait for a comment


class Reader:
    def __init__(self, channel: str, bot: str, allows: Allows, directory: Directory) -> None:
        self.channel, self.bot, self.allows, self.directory = channel, bot, allows, directory
        self._forwards: dict[tuple[str, str | None], Heard] = {}  # by conversation and sender, the oldest first

    async def read(self, event: str, data: Any, *, delayed: bool, is_new: bool = True) -> list[Heard]:
        """Raises one of `UNREADABLE` for an event with no sender, or no place to answer in.

        What is read from history is not `is_new`: some of it has been heard before.
        """
        match event:
            case "MESSAGE_CREATE" if self._is_wanted(data, str(data.get("id")) if is_new else ""):
                return [self._with_its_forward(await self._message(data, delayed))]
            # A link's preview and a new thread also update a message, but not its words.
            case "MESSAGE_UPDATE" if data.get("edited_timestamp") and "author" in data and self._is_wanted(data):
                return [(await self._message(data, False)).model_copy(update={"change": "edited"})]
            case "MESSAGE_DELETE" | "MESSAGE_DELETE_BULK":
                where = {"channel": self.channel, "conversation": data["channel_id"]}
                return [
                    Heard(text="", change="deleted", message_id=id, **where) for id in data.get("ids") or [data["id"]]
                ]
            case "INTERACTION_CREATE":
                return self._click(data)
            case "GUILD_CREATE":
                self.directory.note_guild(data)
            case "THREAD_CREATE" | "THREAD_UPDATE":
                self.directory.note_channel(data)
        return []

    def _is_wanted(self, message: Json, new_message: str = "") -> bool:
        sender = message["author"]["id"]
        is_a_persons = is_written(message) and not is_a_bots(message) and sender != self.bot
        return is_a_persons and self.allows(sender, new_message)

    def _click(self, interaction: Json) -> list[Heard]:
        member = interaction.get("member")
        user = (member or interaction)["user"]
        if not ((click := click_in(interaction)) and self.allows(user["id"])):
            return []
        sender = {"sender": user["id"], "sender_name": name_of(user, member), "direct": not member}
        where = {"channel": self.channel, "conversation": interaction["channel_id"], "message_id": interaction["id"]}
        return [Heard(text="", click=click, **sender, **where)]

    async def _message(self, message: Json, delayed: bool) -> Heard:
        channel, guild = snowflake(message["channel_id"]), message.get("guild_id")
        parent = guild and await self.directory.parent_of(channel, message.get("channel_type"))
        place = Place(channel=channel, guild=guild, parent=parent, message=message["id"])
        role = await self.directory.our_role_in(snowflake(guild)) if guild and message.get("mention_roles") else None

        content, sender = Content(message), message["author"]["id"]
        ours = rf"<@(!?{self.bot}|&{role})>[:,]? ?" if role else rf"<@!?{self.bot}>[:,]? ?"
        typed, mentions = re.subn(ours, "", content.part(lambda said: said.get("content") or "", message))
        # A person cannot write an embed. Discord made it, from someone else's page.
        words = content.words(message | {"content": typed, "embeds": None})
        forwards, replied = self._quotes(message, content)
        # If the post that it replies to is gone, only the ping says whose it was.
        pinged = content.parts(lambda user: user["id"], message.get("mentions")).split()
        named = {*USER.findall(typed), *pinged, *(one.sender for one in replied)} - {sender}
        addressed = not guild or bool(mentions) or self.bot in named
        return content.heard(
            words,
            mentioned=bool(mentions or forwards),
            quotes=(*replied, *forwards),
            omitted=message.get("type") == REPLY and not replied,
            forwarded=bool(forwards) and not words,
            channel=self.channel,
            conversation=channel,
            message_id=message["id"],
            context=place.model_dump(exclude_none=True),
            sender=sender,
            sender_name=name_of(message["author"], message.get("member")),
            direct=not guild,
            addressed=addressed,
            for_others=not addressed and bool(named or message.get("mention_roles") or message.get("mention_everyone")),
            room=(parent or channel) if guild else "",
            in_thread=bool(parent),
            wants_context=bool(parent),
            position=int(message["id"]) if parent else 0,
            written_at=_written_at(message) if delayed else None,
        )

    def _quotes(self, message: Json, content: Content) -> tuple[list[Quote], list[Quote]]:
        """What it forwards, and what it replies to."""
        try:
            forwards = [forward_of(original, message) for original in forwarded_in(message)]
            replied = [quote_of(message["referenced_message"], "reply")] if message.get("referenced_message") else []
        except UNREADABLE:
            forwards, replied = [None], []
        content.incomplete |= None in forwards
        return list(filter(None, forwards)), list(filter(None, replied))

    def _with_its_forward(self, heard: Heard) -> Heard:
        """A forward cannot mention us, but its comment can. In a thread, the comment's context holds it already."""
        forward = self._forwards.pop((heard.conversation, heard.sender), None)
        if heard.forwarded and not (heard.addressed or heard.in_thread):
            self._forwards[heard.conversation, heard.sender] = heard
            if len(self._forwards) > MOST_FORWARDS:
                del self._forwards[next(iter(self._forwards))]
        elif forward and 0 <= seconds_between(forward.message_id, heard.message_id) < COMMENT_SECONDS:
            return heard.model_copy(update={"quotes": (*forward.quotes, *heard.quotes)})
        return heard


def _written_at(message: Json) -> datetime:
    try:
        return datetime.fromisoformat(message["timestamp"]).astimezone()
    except UNREADABLE:
        return made_at(message["id"])
