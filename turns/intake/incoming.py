"""A message on its way in, from the API or from a channel."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from outbox.base.content import Attachments, Context, Id, Label, Strict, Text

Author = tuple[str, str, str]  # a sender, in one conversation of one channel


class Incoming(Strict):
    channel: Id
    conversation: Id
    message_id: Id
    text: Text
    sender: Label | None = None
    origin: Label | None = None
    attachments: Attachments = ()
    context: Context = {}

    @property
    def author(self) -> Author:
        return self.channel, self.conversation, self.sender or ""


class Heard(Incoming):
    """From a chat platform that we listen to."""

    # False if said in a group without a mention. It then counts only as a chat command or the answer to our question.
    addressed: bool = True
    # Give it for a message that is fetched long after it was written, so that it answers no later question.
    written_at: datetime | None = None
    # It holds nothing that we can read. No agent sees it, and its sender is told so.
    unreadable: bool = False
    # Part of it could not be read. The rest goes on, and its sender is told so.
    incomplete: bool = False
    # Its words are all someone else's, so it answers no question.
    forwarded: bool = False


def is_addressed(message: Incoming) -> bool:
    return not isinstance(message, Heard) or message.addressed


def is_unreadable(message: Incoming) -> bool:
    return isinstance(message, Heard) and message.unreadable


@dataclass(frozen=True, repr=False)
class Known:
    """A conversation, and the last message that we accepted in it."""

    conversation: str
    message_id: str
    context: dict[str, Any]
