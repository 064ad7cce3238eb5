"""What a message is made of, besides its text."""

from collections.abc import Iterable
from typing import Literal, TypedDict


class Attachment(TypedDict, total=False):
    """A stored file, which has an `id`. Or a reference, whose `url` or `path` is never opened."""

    id: str
    url: str
    path: str
    type: str
    name: str
    size: int
    missing: str  # why the file could not be had


class Quote(TypedDict, total=False):
    """Words that come with a message, but are not its sender's own."""

    kind: Literal["thread", "reply", "quote", "forward"]
    sender: str
    sender_name: str
    text: str
    attachments: list[Attachment]


class Message(TypedDict):
    turn_id: str
    sender: str
    sender_name: str
    direct: bool  # nobody else writes in this conversation
    text: str
    attachments: list[Attachment]
    quotes: list[Quote]
    omitted: bool  # there was more to quote, but it is left out


class Taken(list[Message]):
    """The messages that one `take` gave."""

    def __init__(self, messages: Iterable[Message] = (), prompt: str = "", *, again: bool = False) -> None:
        super().__init__(messages)
        self.prompt = prompt  # all of them as one text
        self.again = again  # the run took them before it was resumed, and may have acted on them
