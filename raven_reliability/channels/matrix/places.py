"""Where a message goes. A conversation is `!room`, or `!room/$root` for a thread."""

import re
from dataclasses import dataclass
from typing import Any, Self

CONVERSATION = re.compile(r"(![^\s/]+)(?:/(\$\S+))?")


@dataclass(frozen=True)
class Place:
    room: str
    thread: str | None = None
    event: str | None = None  # the message that is being answered
    sender: str | None = None  # who wrote it

    @classmethod
    def read(cls, conversation: str, context: dict[str, Any]) -> Self | None:
        match, event = CONVERSATION.fullmatch(conversation), context.get("event")
        readable = event is None or (isinstance(event, str) and event.startswith("$"))
        sender = context.get("sender") if isinstance(context.get("sender"), str) else None
        return cls(match[1], match[2], event, sender) if match and readable else None

    @property
    def conversation(self) -> str:
        return f"{self.room}/{self.thread}" if self.thread else self.room

    @property
    def relation(self) -> dict[str, Any]:
        """The fields that put a new message here. A client without threads shows it as a reply."""
        if not self.thread:
            return {}
        reply = {"is_falling_back": True, "m.in_reply_to": {"event_id": self.event or self.thread}}
        return {"m.relates_to": {"rel_type": "m.thread", "event_id": self.thread, **reply}}
