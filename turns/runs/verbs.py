"""Carry out what a lease's holder says before the ending."""

from collections import defaultdict
from collections.abc import Sequence

from outbox.base.content import Attachments
from outbox.base.errors import Fenced, Refused
from outbox.db import clock
from outbox.db.batch import Batch
from outbox.db.transitions import SKIPPED, Skipped, transition
from outbox.files import uses
from outbox.ids import digest
from outbox.messages.drafts import show_drafts, show_working
from outbox.messages.progress import show_progress
from outbox.messages.queueing import say
from outbox.models import Message
from outbox.transport import MessageType, Part
from turns.lifecycle import agent_holds, history, questions
from turns.lifecycle.locking import delivery_of, lock_leases, transport_of
from turns.models import PULL_WORKER, Lease, Turn
from turns.runners.questions import Answered, Ask, CheckedQuestion, Withdraw
from turns.runners.verbs import (
    AnyVerb,
    BeginStep,
    BlameHistory,
    Draft,
    Emit,
    Emitted,
    EndStep,
    Hold,
    LeaseStatus,
    Notify,
    Renew,
    Start,
    Take,
    Taken,
    Took,
)
from turns.runs import steering, steps
from turns.runs.claims import confirm_answer, note_started

ENDED = "this lease has ended"


@transition
def perform(batch: Batch, calls: Sequence[tuple[str, AnyVerb]]) -> list[Taken | Refused | Skipped]:
    """Answer each call on a lease. A refusal is returned, so that it undoes no other call."""
    held = {lease.id: (lease, turn) for lease, turn in lock_leases(batch, [lease_id for lease_id, _ in calls])}
    calls_now = calls[: steps.fetch(batch, [(held[pk][1] if pk in held else None, verb) for pk, verb in calls])]
    drafts: dict[str, Part] = defaultdict(dict)
    answers = [_perform(batch, *held[pk], verb, drafts) if pk in held else SKIPPED for pk, verb in calls_now]
    if drafts:
        show_drafts(batch, drafts)
    return [*answers, *[SKIPPED] * (len(calls) - len(calls_now))]


def _perform(batch: Batch, lease: Lease, turn: Turn, verb: AnyVerb, drafts: dict[str, Part]) -> Taken | Refused:
    match verb:
        case Emit():
            return _emit(batch, lease, turn, verb)
        case EndStep():
            return steps.end(batch, lease, turn, verb)
        case Renew() if lease.outcome == "cancelled":
            return LeaseStatus(id=lease.id, cancelled=True)
        case _ if lease.closed_at:
            return Fenced("the turn was cancelled; begin nothing" if lease.outcome == "cancelled" else ENDED)
        case Start() | Renew():
            return _check_in(batch, lease, turn, verb)
        case Take():
            return Took(id=lease.id, items=steering.take(batch, turn, verb.key))
        case BeginStep():
            return steps.begin(batch, lease, turn, verb)
        case Ask():
            return _ask_in_mid_run(batch, lease, turn, verb)
        case Withdraw():
            if questions.key_of(turn) == digest(lease.id, verb.key):
                questions.withdraw(batch, turn)
                # An answer may have crossed this. No later claim must bring it to whatever the agent asks by then.
                turn.answer, turn.answer_state = None, Turn.Answer.EXPIRED
            return Taken(id=lease.id)
        case Draft():
            if transport_of(batch, turn).drafts and turn.phase == Turn.Phase.RUNNING:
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
    if isinstance(verb, Start) or verb.handle not in (None, turn.handle):
        note_started(batch, lease, turn)
    if isinstance(verb, Renew) and verb.handle is not None:
        confirm_answer(turn)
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
    if not (turn.has_journal or turn.runner.declares_steps):
        note_started(batch, None, turn)
    confirm_answer(turn)
    if not repeated:
        said = with_files(batch, lease, turn, verb.text, verb.attachments)
        delivery, type = delivery_of(batch, turn), MessageType.NOTICE if isinstance(verb, Notify) else MessageType.REPLY
        say(batch, delivery, type, *said, key_digest=key_digest)
        if type == MessageType.NOTICE:  # it has withdrawn the signs of work, but the run goes on
            show_progress(batch, delivery)
            show_working(batch, {delivery.id})
    return Emitted(id=lease.id, repeated=repeated)


def _ask_in_mid_run(batch: Batch, lease: Lease, turn: Turn, verb: Ask) -> Answered:
    if questions.key_of(turn) != (key := digest(lease.id, verb.key)):
        questions.withdraw(batch, turn)
        ask(batch, lease, turn, verb.question, key)
    if turn.phase == Turn.Phase.ASKING:
        return Answered(id=lease.id, open=True)
    if turn.answer:
        turn.answer_state = Turn.Answer.TAKEN
    return Answered(id=lease.id, open=False, text=turn.answer and turn.answer["text"])


def ask(batch: Batch, lease: Lease, turn: Turn, question: CheckedQuestion, key: str | None = None) -> None:
    note_started(batch, lease, turn)
    turn.handle = turn.handle if question.handle is None else question.handle
    text, attachments = with_files(batch, lease, turn, question.text, question.attachments)
    questions.ask(batch, turn, question.model_copy(update={"text": text or "?", "attachments": attachments}), key)


def with_files(batch: Batch, lease: Lease, turn: Turn, text: str, attachments: Attachments) -> tuple[str, Attachments]:
    """The API has checked a pull worker's ids. Any other agent's could come from a sender, who must not name files."""
    only_of = None if lease.holder == PULL_WORKER else as_uploader(turn.agent)
    return uses.prepare(batch, delivery_of(batch, turn), text, attachments, turn.agent, only_of)


def as_uploader(agent: str) -> str:
    """No client has such a name."""
    return f"agent {agent}"
