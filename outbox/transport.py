"""What a kind of channel implements, and the values that cross to it and back."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any, ClassVar, Literal

from aiohttp import ClientSession
from pydantic import Field

from outbox.base.content import Attachments, Code, Context, Opaque, Strict, stored
from outbox.base.http import LONGEST_RETRY_AFTER_SECONDS
from outbox.base.section import Delay, Seconds, Section

Part = dict[str, Any]
AfterUnknown = Literal["repeat", "look", "mark"]


class MessageType(StrEnum):
    # Ordered messages, each sent in its conversation's order.
    REPLY = "reply"
    QUESTION = "question"
    NOTICE = "notice"
    CLEAR = "clear"
    # Indicators, which show that work is under way, and the removal of one.
    PROGRESS = "progress"
    REACTION = "reaction"
    CLEANUP = "cleanup"


ORDERED = frozenset({MessageType.REPLY, MessageType.QUESTION, MessageType.NOTICE, MessageType.CLEAR})
INDICATORS = frozenset({MessageType.PROGRESS, MessageType.REACTION})


class Outcome(Strict):
    """How one send ended. docs/delivery.md says what follows from each outcome."""

    outcome: Literal["sent", "retry", "blocked", "rejected", "unknown"]
    code: Code | None = None
    retry_after: float | None = Field(None, ge=0, le=LONGEST_RETRY_AFTER_SECONDS)
    scope: Literal["channel", "conversation"] | None = Field(
        None, description="Whom it holds up. By default `blocked` holds the channel and `retry` the conversation."
    )
    receipt: Opaque = None
    context: Context | None = None


# The placeholder is gone or too old to edit: the text is posted as a new message instead.
CANNOT_EDIT = Outcome(outcome="retry", code="cannot_edit")


@dataclass(frozen=True)
class Indicator:
    """A placeholder or reaction that may be showing. It has no receipt if the outcome of placing it is unknown."""

    type: str
    key: str
    receipt: Any
    first_tried_at: datetime


@dataclass(frozen=True)
class Outgoing:
    """One claimed message: all that a transport needs to send it."""

    attempt_id: str
    key: str
    type: str
    part: Part
    index: int
    count: int
    final: bool
    channel: str
    conversation: str
    context: dict[str, Any]
    delivery_id: str
    turn_id: str | None
    created_at: datetime
    first_tried_at: datetime
    unknowns: int
    late: bool
    preface: str  # goes before the text: "sent late", "possible repeat"
    target: Indicator | None  # the placeholder to edit or, for a cleanup, the indicator to remove

    @property
    def maybe_sent(self) -> bool:
        return self.unknowns > 0


class Transport(Section):
    """A channel's settings and behaviour."""

    kind: str
    agent: str
    placeholder_after_seconds: Delay | None = None
    give_up_after_seconds: Seconds = 7 * 86400
    max_waiting_turns: int = Field(100_000, ge=1)

    # An adapter claims its messages through the API; no worker sends them.
    pulled: ClassVar[bool] = False
    # It can show a reaction on the sender's message.
    reacts: ClassVar[bool] = False
    # We edit and delete its placeholders. Otherwise its receiver removes them on seeing the ending.
    edits: ClassVar[bool] = False
    # Its progress vanishes by itself, so it is shown again this often and needs no cleanup.
    progress_repeat_seconds: ClassVar[float | None] = None

    @property
    def unknown_policy(self) -> AfterUnknown:
        return "repeat"

    @property
    def length_limit(self) -> int | None:
        """The most characters that a pull channel's adapter may be handed at once."""
        return None

    def plan(self, text: str, attachments: Attachments) -> list[Part]:
        """Render and split, one part for each platform call. Pure. For an ending in silence both are empty."""
        return [{"text": text, "attachments": stored(attachments)}]

    def public_receipt(self, receipt: Any) -> str:
        """What operators may see of a stored receipt: only the platform's own id for the message, if its form fits."""
        return ""

    async def send(self, message: Outgoing, http: ClientSession) -> Outcome:
        """Make the call once. Network errors may be left to the caller."""
        raise NotImplementedError

    async def probe(self, http: ClientSession) -> Outcome | None:
        """Check the channel without showing anything: None if it is healthy, or if only a send can tell."""
        return None

    async def find(self, message: Outgoing, http: ClientSession) -> Outcome | None:
        """Look for an earlier try: `sent` if it landed, None if surely not, `unknown` if we cannot look."""
        return Outcome(outcome="unknown", code="cannot_look")
