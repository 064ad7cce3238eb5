"""What the bridge needs from a gateway, and what it offers one."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

from raven_reliability.client import Outcome

Result = TypeVar("Result")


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
    def key(self) -> tuple[str, str]:
        return self.adapter, self.conversation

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
    def __init__(self, code: str, *, remembered: bool = False) -> None:
        """`remembered` if the gateway's history has the turn, which it saves only at the end."""
        super().__init__(code)
        self.code, self.remembered = code, remembered


class Reporter(Protocol):
    """How a running turn reaches the service."""

    async def do(self, name: str, details: str, effect: Callable[[], Awaitable[Result]]) -> Result:
        """Every effect goes through this. `name` may reach a notice, and `details` only the gateway's history."""

    async def catch_up(self, *, burst_only: bool = False) -> bool:
        """Before each call to the model: take what the sender has written since. True if there is any."""

    def read(self) -> list[Inbound]:
        """What `catch_up` has taken. The model must now get it."""

    async def say(self, text: str, files: Sequence[str]) -> None: ...

    async def ask(self, question: str) -> str:
        """Waits for the sender, however long. It never makes an answer up."""


class Host(Protocol):
    adapters: Sequence[str]
    turns_at_once: int
    folder: Path  # for what the bridge must remember through a crash

    async def run(self, message: Inbound, reporter: Reporter) -> str:
        """Return the last words of the turn, or raise `TurnFailed`. Cancelling it stops the turn."""

    def remember(self, place: Place, request: str, note: str) -> None:
        """Add an exchange to that conversation's history."""

    def is_busy(self) -> bool:
        """With work that is no turn of ours, such as a subagent's."""

    async def stop_background_work(self, place: Place) -> bool:
        """True if there was any."""

    def is_connected(self, adapter: str) -> bool: ...

    async def send(self, place: Place, text: str, files: Sequence[str]) -> Outcome | None:
        """As `client.deliver` takes it: None is sent, and raising is unknown."""

    async def stop_typing(self, place: Place) -> None: ...
