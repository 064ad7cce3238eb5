"""Carry out what a lease's holder says before the ending."""

from collections import defaultdict
from collections.abc import Sequence

from outbox.base.content import Attachments
from outbox.base.errors import Fenced
from outbox.db import clock
from outbox.db.batch import Batch
from outbox.db.transitions import SKIPPED, Skipped, transition
from outbox.files import uses
from outbox.ids import digest
from outbox.messages.drafts import show_drafts
from outbox.messages.queueing import say
from outbox.models import Message
from outbox.transport import MessageType, Part
from turns.lifecycle import agent_holds, history
from turns.lifecycle.locking import delivery_of, lock_leases, transport_of
from turns.models import PULL_WORKER, Lease, Turn
from turns.runners.verbs import (
    AnyVerb,
    BlameHistory,
    Draft,
    Emit,
    Emitted,
    Hold,
    LeaseStatus,
    Renew,
    Start,
    Take,
    Taken,
    Took,
)
from turns.runs import steering
from turns.runs.claims import confirm_answer, note_started

ENDED = "this lease has ended"


@transition
def perform(batch: Batch, calls: Sequence[tuple[str, AnyVerb]]) -> list[Taken | Fenced | Skipped]:
    """Answer each call on a lease. A refusal is returned, so that it undoes no other call."""
    held = {lease.id: (lease, turn) for lease, turn in lock_leases(batch, [lease_id for lease_id, _ in calls])}
    drafts: dict[str, Part] = defaultdict(dict)
    answers = [_perform(batch, *held[pk], verb, drafts) if pk in held else SKIPPED for pk, verb in calls]
    if drafts:
        show_drafts(batch, drafts)
    return answers


def _perform(batch: Batch, lease: Lease, turn: Turn, verb: AnyVerb, drafts: dict[str, Part]) -> Taken | Fenced:
    match verb:
        case Emit():
            return _emit(batch, lease, turn, verb)
        case Renew() if lease.outcome == "cancelled":
            return LeaseStatus(id=lease.id, cancelled=True)
        case _ if lease.closed_at:
            return Fenced("the turn was cancelled; begin nothing" if lease.outcome == "cancelled" else ENDED)
        case Start() | Renew():
            return _check_in(batch, lease, turn, verb)
        case Take():
            return Took(id=lease.id, items=steering.take(batch, turn, verb.key))
        case Draft():
            if transport_of(batch, turn).drafts:
                given = {"draft": verb.text, "activity": verb.activity}
                drafts[turn.delivery_id] |= {key: words for key, words in given.items() if words is not None}
            return Taken(id=lease.id)
        case BlameHistory():
            history.blame(batch, turn, sure=verb.sure)
            return Taken(id=lease.id)
        case Hold():
            agent_holds.hold(batch, turn.agent, verb.code)
            return Taken(id=lease.id)
    raise TypeError(type(verb).__name__)


def _check_in(batch: Batch, lease: Lease, turn: Turn, verb: Start | Renew) -> LeaseStatus:
    if isinstance(verb, Renew) and verb.handle is not None:
        confirm_answer(turn)
    if isinstance(verb, Start) or verb.handle not in (None, turn.handle):
        note_started(batch, lease, turn)
    if verb.handle is not None:
        turn.handle = verb.handle
    lease.expires_at = clock.after(batch.now, lease.period_seconds)
    assert turn.deadline_at
    seconds_left = max((turn.deadline_at - batch.now).total_seconds(), 0)
    waiting = len(steering.waiting(batch, turn))
    return LeaseStatus(id=lease.id, expires_in=lease.period_seconds, deadline_in=seconds_left, waiting=waiting)


def _emit(batch: Batch, lease: Lease, turn: Turn, verb: Emit) -> Emitted | Fenced:
    key_digest = digest(turn.id, lease.run, verb.key)
    batch.flush()  # an earlier call in this batch may have used the key
    repeated = Message.objects.filter(key_digest=key_digest).exists()
    if lease.closed_at:
        return Emitted(id=lease.id, repeated=True) if repeated else Fenced(ENDED)
    note_started(batch, lease, turn)
    confirm_answer(turn)
    if not repeated:
        said = with_files(batch, lease, turn, verb.text, verb.attachments)
        say(batch, delivery_of(batch, turn), MessageType.REPLY, *said, key_digest=key_digest)
    return Emitted(id=lease.id, repeated=repeated)


def with_files(batch: Batch, lease: Lease, turn: Turn, text: str, attachments: Attachments) -> tuple[str, Attachments]:
    """The API has checked a pull worker's ids. Any other agent's could come from a sender, who must not name files."""
    only_of = None if lease.holder == PULL_WORKER else as_uploader(turn.agent)
    return uses.prepare(batch, delivery_of(batch, turn), text, attachments, turn.agent, only_of)


def as_uploader(agent: str) -> str:
    """No client has such a name."""
    return f"agent {agent}"
