"""What a kind of channel implements, and the values that cross to it and back."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, ClassVar, Literal

from aiohttp import ClientSession
from pydantic import BeforeValidator, Field

from outbox.base.causes import Causes
from outbox.base.content import Attached, Attachments, Code, Context, Opaque, Strict, stored
from outbox.base.files import Files
from outbox.base.http import LONGEST_RETRY_AFTER_SECONDS
from outbox.base.section import Delay, Seconds, Section
from outbox.causes import CAUSES

Part = dict[str, Any]
AfterUnknown = Literal["repeat", "look", "mark"]
WhileBusy = Literal["queue", "merge", "steer"]
Command = Literal["stop", "retry", "status", "resend", "new", "help"]
# Telegram's ids are numbers, and people write them as such.
SenderId = Annotated[str, BeforeValidator(lambda written: str(written) if type(written) is int else written)]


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

    outcome: Literal["sent", "retry", "blocked", "rejected", "unknown"] = Field(
        description="`retry`: surely not sent. `blocked`: bad credentials, or the channel is down. "
        "`rejected`: it will never be taken. `unknown`: it may have been sent."
    )
    code: Code | None = Field(None, description="Why, in up to 64 of `A-Z a-z 0-9 _ . : -`. It is logged and shown.")
    retry_after: float | None = Field(
        None, ge=0, le=LONGEST_RETRY_AFTER_SECONDS, description="Seconds that the platform asks you to wait."
    )
    scope: Literal["channel", "conversation"] | None = Field(
        None, description="Whom it holds up. By default `blocked` holds the channel and `retry` the conversation."
    )
    receipt: Opaque = Field(None, description="Any JSON to keep, such as the platform's id for the message.")
    context: Context | None = Field(None, description="Keys to set in the delivery's context.")


class Step(Outcome):
    """An upload has got one step further, and has shown nothing yet. The next attempt gets `done` as its `step`."""

    outcome: Literal["retry"] = "retry"
    code: Code | None = "next_step"
    done: Opaque


def file_of(part: Part) -> Attached | None:
    """The stored file that is all of this part."""
    file: Attached | None = part["attachments"][0] if part.get("is_file") else None
    return file


# The placeholder is gone or too old to edit: the text is posted as a new message instead.
CANNOT_EDIT = Outcome(outcome="retry", code="cannot_edit")


@dataclass(frozen=True)
class Indicator:
    """A placeholder, a reaction or a question's buttons, which may be showing.

    It has no receipt if the outcome of placing it is unknown.
    """

    type: str
    key: str
    receipt: Any
    first_tried_at: datetime
    part: Part = field(default_factory=dict, repr=False)  # of a question, whose words stay when its buttons go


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
    revision: int = 0  # of a placeholder: how often its text has changed
    choices: Sequence[str] = field(default=(), repr=False)  # of a question that is still open
    files: Files | None = field(default=None, repr=False)  # given by the worker that sends it

    @property
    def file(self) -> Attached | None:
        """Its `id`, `name`, `type` and `size`, if this message is a file to upload."""
        return file_of(self.part)

    @property
    def step(self) -> Any:
        """What the last `Step` of this upload left."""
        return self.part.get("step")

    def read_file(self) -> AsyncIterator[bytes]:
        assert self.files
        return self.files.read(self.part["attachments"][0]["id"])

    @property
    def revision_key(self) -> str:
        """The idempotency key of this very text. `key` stays the same while a placeholder's text changes."""
        return f"{self.key}-{self.revision}" if self.revision else self.key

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
    while_busy: WhileBusy = "queue"
    merge_within_seconds: float = Field(0, ge=0, le=60)
    drafts: bool = False
    commands: list[Command] = ["stop", "retry", "status"]
    moderators: list[SenderId] = []

    causes: ClassVar[Causes] = CAUSES
    # An adapter claims its messages through the API; no worker sends them.
    pulled: ClassVar[bool] = False
    # It can show a reaction on the sender's message.
    reacts: ClassVar[bool] = False
    # We edit and delete its placeholders. Otherwise its receiver removes them on seeing the ending.
    edits: ClassVar[bool] = False
    # An ending is edited into its placeholder. Otherwise it is posted anew, and the placeholder is deleted.
    reuses_placeholder: ClassVar[bool] = True
    # Each stored file is a message of its own. Otherwise `plan` gets it with the text.
    uploads: ClassVar[bool] = False
    # It shows a question's choices as buttons, and gets a cleanup for that question once they are to go.
    has_buttons: ClassVar[bool] = False
    # Its senders cannot tell which message a notice is about, so the notice quotes it.
    quotes_requests: ClassVar[bool] = False
    # Its `context` is a credential, which each message renews. No agent gets it, and a send gets the newest.
    context_is_credential: ClassVar[bool] = False
    # The least time between two drafts of one run.
    draft_every_seconds: ClassVar[float] = 1
    # Listening would not show that its token was revoked, so it is probed this often while it has nothing to send.
    probe_every_seconds: ClassVar[float | None] = None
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

    def plan_draft(self, text: str, activity: str, placeholder: str) -> Part:
        """A placeholder that shows what a run has written so far, or is doing. Pure, and called once a second."""
        return {"text": text or placeholder, "draft": bool(text), "activity": activity}

    def as_text(self, words: str) -> str:
        """Escape someone's words, so that in a notice they mean nothing to `plan`."""
        return words

    def can_fetch(self, url: str) -> bool:
        """Whether this is a file on the configured platform itself. No other address is ever opened."""
        return False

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
