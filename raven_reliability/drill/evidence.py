"""What was observed from outside the service. Every message has a name, which is also its text and its id."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from raven_reliability.client import TurnStatus

# Each names a channel and its agent. All but the first have a side effect.
SAFE, EFFECTS, HURRIED, UNRULY = "safe", "effects", "hurried", "unruly"
# The same, for an agent whose side effect is a step. Only a crash inside that step may be told to its sender.
STEPS, IN_DOUBT = "steps", "In doubt:"
# A channel of the agent EFFECTS. It cannot tell a resend from a new message, so a resend must begin with MARK.
MARKED, MARK = "marked", "(Possible repeat) "
# Channels of the agents SAFE and EFFECTS that merge, steer and stream. A reply names each message that its run read.
SAFE_TALK, EFFECTS_TALK = TALKS = "safe-talk", "effects-talk"
REPLAY_SAFE = (SAFE, SAFE_TALK)
CHOICES, TYPED_CHOICE, CHOSEN = ("left", "right"), "2", "right"
REMINDER = "Choose one."  # the one notice that ends nothing
ENDINGS = ("reply", "notice")
# Events that a drill of several nodes counts, to prove that each fault really struck.
WITNESSED = ("started_together", "takeovers", "crash_recoveries", "cut_before_commit", "cut_after_commit")


@dataclass(frozen=True)
class Message:
    name: str
    channel: str
    conversation: str
    is_choice: bool = False  # its text is TYPED_CHOICE
    has_file: bool = False


@dataclass(frozen=True)
class Ack:
    message: Message
    turn_id: str


@dataclass(frozen=True)
class Call:
    """One request that the channel stored."""

    key: str
    type: str
    name: str
    channel: str
    conversation: str
    text: str
    draft: bool = False
    choices: Sequence[str] = ()
    file_ids: Sequence[str] = ()

    @property
    def is_ending(self) -> bool:
        return self.type in ENDINGS and self.text != REMINDER


@dataclass
class Evidence:
    """Each list is in the order of events."""

    acks: list[Ack] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    ledger: list[str] = field(default_factory=list)  # a message's name, each time that an agent began on it
    statuses: dict[str, TurnStatus] = field(default_factory=dict)
    in_time: list[str] = field(default_factory=list)  # finished before their deadline, with the database away
    bystanders: list[str] = field(default_factory=list)  # were running while another agent misbehaved
    reloaded: list[str] = field(default_factory=list)  # were running during a reload
    bursts: list[list[str]] = field(default_factory=list)  # waited together, so each must share one run
    digests: dict[str, str] = field(default_factory=dict)  # of each file that was downloaded, by its id
    logged: list[str] = field(default_factory=list)  # private words that were found in a node's log
    faults: list[str] = field(default_factory=list)
    witnessed: dict[str, int] = field(default_factory=lambda: dict.fromkeys(WITNESSED, 0))
    trouble: str | None = None  # why the drill could not go on

    def __post_init__(self) -> None:
        self._by_name: dict[str, list[Call]] = defaultdict(list)
        self._sorted = 0  # how many calls that holds

    def calls_about(self, message: Message) -> list[Call]:
        for call in self.calls[self._sorted :]:
            self._by_name[call.name].append(call)
        self._sorted = len(self.calls)
        return self._by_name[message.name]

    def has_ending(self, message: Message) -> bool:
        return any(call.is_ending for call in self.calls_about(message))


def answer_to(name: str) -> str:
    return f"done {name}"


def choice_for(asking: Message) -> Message:
    return replace(asking, name=f"{asking.name}-choice", is_choice=True)


def is_settled(status: TurnStatus) -> bool:
    """Nothing more will happen to it unless a person acts."""
    if status["state"] == "awaiting_confirmation":
        return status["delivery"]["state"] == "open" and status["reason"] != "question"
    return status["state"] not in ("accepted", "running") and status["delivery"]["state"] == "delivered"
