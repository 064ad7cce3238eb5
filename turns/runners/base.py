"""What a kind of agent implements, and the values that cross to it and back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from aiohttp import ClientSession
from pydantic import Field

from outbox.base.causes import Causes
from outbox.base.content import Attached
from outbox.base.section import Finding, Seconds, Section
from turns.runners.causes import CAUSES
from turns.runners.messages import Said, as_prompt, with_attachments
from turns.runners.verbs import Line

Mode = Literal["run", "resume", "answer"]


@dataclass(frozen=True, repr=False)
class Run:
    """One claim on a turn, with all that its agent needs."""

    lease_id: str
    turn_id: str
    run: int
    mode: Mode
    text: str  # in mode `answer`, the person's answer
    attachments: list[Attached]
    original_text: str  # the message that began the turn
    question: str  # in mode `answer`, what was asked
    handle: Any
    channel: str
    conversation: str
    session: str  # a stable key for the conversation, safe in a header or a file name
    sender: str
    origin: str
    context: dict[str, Any]
    seconds_left: float
    last_look: bool  # the deadline has passed: look once, and wait for nothing
    history: tuple[tuple[str, str], ...] = ()  # earlier (text, reply) pairs, oldest first
    earlier_handle: Any = None  # for a worker's runner that reattaches: the last that it kept in this session
    messages: Sequence[Said] = ()  # one by one. `text` and `attachments` join them
    takes: Sequence[str] = ()  # in mode `resume`: the keys under which this run has taken further messages
    steerable: bool = False  # its channel lets it take messages that arrive later
    shows_drafts: bool = False
    declares_steps: bool = False  # its agent does, so it need not say `Start`

    @property
    def text_with_attachments(self) -> str:
        return with_attachments(self.text, self.attachments)

    @property
    def prompt(self) -> str:
        """Its messages as one text, with who is speaking, what they quote, and their attachments."""
        return as_prompt(self.messages)


@dataclass(frozen=True)
class Reply:
    text: str = field(default="", repr=False)
    attachments: Sequence[Attached] = field(default=(), repr=False)
    unread: Sequence[str] = ()  # turn ids of messages that the run took, but its agent never got. They run next


@dataclass(frozen=True)
class Question:
    """Wait for the sender's answer. The next claim has mode `answer`, and gets `handle` back."""

    text: str = field(repr=False)
    attachments: Sequence[Attached] = field(default=(), repr=False)
    handle: Any = field(default=None, repr=False)
    choices: Sequence[str] = field(default=(), repr=False)
    only_choices: bool = False  # other words leave the question open
    expires_in: float | None = None  # after these seconds, the run goes on by its `handle`, in mode `resume`
    unread: Sequence[str] = ()


@dataclass(frozen=True)
class Failure:
    code: str
    unread: Sequence[str] = ()


@dataclass(frozen=True)
class NotSent:
    """The request provably had no effect. It is tried again, until the deadline."""

    code: str
    retry_after: float | None = None


@dataclass(frozen=True)
class Interrupted:
    """The request may have had effects, and there is no way to ask how it ended."""

    code: str


Result = Reply | Question | Failure | NotSent | Interrupted


class Runner(Section):
    """An agent's settings and behaviour."""

    kind: str
    replay_safe: bool = False
    concurrency: int = Field(64, ge=1, le=1_000_000)
    deadline_seconds: Seconds = 1800
    start_within_seconds: Seconds = 86400
    answer_within_seconds: Seconds = 86400
    confirm_within_seconds: Seconds = 86400

    causes: ClassVar[Causes] = CAUSES
    # Its workers claim turns through the API.
    pulled: ClassVar[bool] = False
    # A run counts as started only once it says `Start`. Otherwise it does from its claim.
    says_start: ClassVar[bool] = False
    # Its work goes on elsewhere, and a handle finds it again.
    reattaches: ClassVar[bool] = False
    # A long history makes it slow, so a deadline that passes counts against the history.
    slowed_by_history: ClassVar[bool] = False
    # It implements `cancel`.
    cancels: ClassVar[bool] = False

    @property
    def history_length(self) -> int:
        return 0

    @property
    def declares_steps(self) -> bool:
        """Every effect of its runs is a step."""
        return False

    @property
    def is_busy(self) -> bool:
        """Whether a stopped run is still cleaning up, for a bounded time. A retiring worker asks, from any thread."""
        return False

    def prepare(self) -> None:
        """Called on a worker's event loop before its first claim. Tasks made here are cancelled when it leaves."""

    async def run(self, run: Run, http: ClientSession, line: Line) -> Result:
        """Do the work of any mode. The task is cancelled if the turn is stopped, or its deadline passes."""
        raise NotImplementedError

    async def probe(self, http: ClientSession) -> str | None:
        """Try the agent with no user's words. Return why it cannot be used, as a code, or None if it can."""
        return None

    async def try_out(self, http: ClientSession) -> Finding | None:
        """Send the test prompt, and return the server's whole answer. With None, an ordinary `run` is tried."""
        return None

    async def cancel(self, handle: Any, http: ClientSession) -> bool:
        """Stop the work of a turn that has ended without it. False asks for another try. It may be called twice."""
        raise NotImplementedError
