"""A message on its way in, from the API or from a channel."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from pydantic import Field, field_validator

from outbox.base.content import MAX_TEXT_BYTES, Attachments, Context, Id, Label, Strict, Text, stored

Author = tuple[str, str, str]  # a sender, in one conversation of one channel

MAX_QUOTES = 64


class Quote(Strict):
    """Words that come with a message, but are not its sender's own."""

    kind: Literal["thread", "reply", "quote", "forward"] = Field(
        "quote", description="How these words came with the message."
    )
    sender: Label = Field("", description="The id of whoever wrote them.")
    sender_name: Label = Field("", description="Their display name.")
    text: Text = Field("", description="The quoted words.")
    attachments: Attachments = Field((), description="Stored files, each by its `id`, or references.")


class About(Strict):
    """What an agent is told of a message, besides its words."""

    sender_name: Label = Field("", description="The sender's display name, which the agent is told.")
    direct: bool = Field(False, description="Nobody else writes here, so an agent needs no name before the words.")
    quotes: tuple[Quote, ...] = Field((), max_length=MAX_QUOTES, description="What it quotes, forwards or replies to.")
    omitted: bool = Field(False, description="There was more to quote, but it is left out.")

    @field_validator("quotes")
    @classmethod
    def fit_together(cls, quotes: tuple[Quote, ...]) -> tuple[Quote, ...]:
        if sum(len(quote.text.encode()) for quote in quotes) > MAX_TEXT_BYTES:
            raise ValueError("must together be at most 1 MiB in UTF-8")
        return quotes

    def stored_about(self) -> dict[str, Any]:
        quotes = [dict(quote) | {"attachments": stored(quote.attachments)} for quote in self.quotes]
        given = {"sender_name": self.sender_name, "direct": self.direct, "quotes": quotes, "omitted": self.omitted}
        return {key: value for key, value in given.items() if value}


class Incoming(About):
    channel: Id = Field(description="It decides the agent, and where the reply goes.")
    conversation: Id = Field(description="Your id for the chat. Its turns run one at a time, in order.")
    message_id: Id = Field(description="Your id for the message, unique within its conversation.")
    text: Text = Field(description="The sender's own words, up to 1 MiB.")
    sender: Label | None = Field(None, description="Your id for whoever wrote it.")
    origin: Label | None = Field(None, description="Where it came from. It is passed on to the agent.")
    attachments: Attachments = Field((), description="Stored files, each by its `id`, or references.")
    context: Context = Field({}, description="Any JSON object, up to 64 KiB. It comes back with each reply.")
    place: Label = Field("", description="Where in the conversation its reply goes. Only one place's messages merge.")

    @property
    def size(self) -> int:
        return len(self.text) + sum(len(quote.text) for quote in self.quotes)

    @property
    def author(self) -> Author:
        return self.channel, self.conversation, self.sender or ""


class Click(Strict):
    question: Id  # the `key` of the question's message
    choice: int = Field(ge=0)  # counted from 0


class Heard(Incoming):
    """From a chat platform that we listen to."""

    # False if said in a group without a mention. It may still be a command, an answer, a follow-up or part of an album.
    addressed: bool = True
    # It is addressed to someone else, and not to us. So it is no answer and no follow-up.
    for_others: bool = False
    # The platform's id of the room, where a room and its threads are separate conversations.
    room: Label = ""
    # In a thread, whoever has asked us something needs no new mention. Outside one, commands reach the room's threads.
    in_thread: bool = False
    # It grows with each message. Give it where a remark may be heard after a mention that was written later.
    position: int = 0
    # The same for all the messages of one album.
    album: Label = ""
    # Its channel's `gather` has more to fetch before it runs.
    wants_context: bool = False
    # Give it for a message that is fetched long after it was written, so that it answers no later question.
    written_at: datetime | None = None
    # It holds nothing that we can read. No agent sees it, and its sender is told so.
    unreadable: bool = False
    # Part of it could not be read. The rest goes on, and its sender is told so.
    incomplete: bool = False
    # Its words are all someone else's, so it answers no question.
    forwarded: bool = False

    # With either of these it is no message, but something that was done to one. It never becomes a turn.
    change: Literal["edited", "deleted"] | None = None  # to the message with this `message_id`
    click: Click | None = None


def heard(message: Incoming) -> Heard:
    """For the fields that only a chat platform knows. A message from the API has their defaults."""
    return message if isinstance(message, Heard) else _FROM_THE_API


_FROM_THE_API = Heard(channel="-", conversation="-", message_id="-", text="")


@dataclass(frozen=True, repr=False)
class Known:
    """A conversation, and the last message that we accepted in it."""

    conversation: str
    message_id: str
    context: dict[str, Any]


@dataclass(frozen=True, repr=False)
class Wanted:
    """A message whose channel has more to fetch."""

    turn_id: str
    channel: str
    conversation: str
    sender: str
    context: dict[str, Any]
    # The context of the last message here that the agent got, or of a later /new. It needs nothing from before that.
    since: dict[str, Any] | None
