"""What was observed from outside the service. Every message has a name, which is also its text and its id."""

from dataclasses import dataclass, field

from raven_reliability.client import TurnStatus

# Each names a channel and its agent. All but the first have a side effect.
SAFE, EFFECTS, HURRIED, UNRULY = "safe", "effects", "hurried", "unruly"
# A channel of the agent EFFECTS. It cannot tell a resend from a new message, so a resend must begin with MARK.
MARKED, MARK = "marked", "(Possible repeat) "
ENDINGS = ("reply", "notice")
# Events that a drill of several nodes counts, to prove that each fault really struck.
WITNESSED = ("started_together", "takeovers", "crash_recoveries", "cut_before_commit", "cut_after_commit")


@dataclass(frozen=True)
class Message:
    name: str
    channel: str
    conversation: str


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


@dataclass
class Evidence:
    """Each list is in the order of events."""

    acks: list[Ack] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    ledger: list[str] = field(default_factory=list)  # a message's name, each time that an agent began on it
    statuses: dict[str, TurnStatus] = field(default_factory=dict)
    in_time: list[str] = field(default_factory=list)  # finished before their deadline, with the database away
    bystanders: list[str] = field(default_factory=list)  # were running while another agent misbehaved
    faults: list[str] = field(default_factory=list)
    witnessed: dict[str, int] = field(default_factory=lambda: dict.fromkeys(WITNESSED, 0))
    trouble: str | None = None  # why the drill could not go on

    def has_ending(self, message: Message) -> bool:
        return any(call.name == message.name and call.type in ENDINGS for call in self.calls)


def answer_to(name: str) -> str:
    return f"done {name}"


def is_settled(status: TurnStatus) -> bool:
    """Nothing more will happen to it unless a person acts."""
    if status["state"] == "awaiting_confirmation":
        return status["delivery"]["state"] == "open"
    return status["state"] not in ("accepted", "running") and status["delivery"]["state"] == "delivered"
