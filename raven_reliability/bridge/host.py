"""What the bridge needs from a gateway, and what it offers one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from raven_reliability.client import Outcome


@dataclass(frozen=True, repr=False)
class Place:
    """Where a message came from, and where its reply goes."""

    adapter: str
    chat_id: str
    thread: str | None = None  # the gateway's own key, for a thread inside the chat
    extras: dict[str, Any] = field(default_factory=dict)

    @property
    def conversation(self) -> str:
        return self.thread or self.chat_id

    @property
    def context(self) -> dict[str, Any]:
        return {"chat_id": self.chat_id, "thread": self.thread, "extras": self.extras}

    @classmethod
    def of(cls, adapter: str, conversation: str, context: dict[str, Any]) -> "Place":
        """A message that another client queued has no context of ours; its conversation is the chat."""
        extras = context.get("extras")
        chat_id = str(context.get("chat_id", conversation))
        return cls(adapter, chat_id, context.get("thread"), extras if isinstance(extras, dict) else {})


@dataclass(frozen=True, repr=False)
class Inbound:
    place: Place
    sender: str
    text: str
    files: Sequence[str] = ()
    message_id: str | None = None  # DingTalk gives none


class TurnFailed(Exception):
    def __init__(self, code: str) -> None:
        super().__init__(code)
        self.code = code


class Reporter(Protocol):
    """How a running turn reaches the service."""

    async def start(self) -> None:
        """Await it before every effect."""

    async def say(self, text: str, files: Sequence[str]) -> None: ...

    async def ask(self, question: str) -> str:
        """Waits for the sender, however long. It never makes an answer up."""


class Host(Protocol):
    adapters: Sequence[str]
    turns_at_once: int

    async def run(self, message: Inbound, reporter: Reporter) -> str:
        """Return the last words of the turn, or raise `TurnFailed`. Cancelling it stops the turn."""

    async def stop_background_work(self, place: Place) -> None: ...

    def is_connected(self, adapter: str) -> bool: ...

    async def send(self, place: Place, text: str, files: Sequence[str]) -> Outcome | None:
        """As `client.deliver` takes it: None is sent, and raising is unknown."""

    async def stop_typing(self, place: Place) -> None: ...
