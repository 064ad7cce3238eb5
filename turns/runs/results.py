"""Take what a lease's holder reports. A holder that has been replaced is refused."""

import json
from collections.abc import Callable, Sequence

from pydantic import ValidationError

from outbox.base.content import MAX_TEXT_BYTES, Attachments, Strict, Text, as_code
from outbox.db import clock
from outbox.db.batch import Batch
from outbox.db.transitions import SKIPPED, Skipped, transition
from outbox.ids import digest
from outbox.messages.drafts import show_waiting
from turns.lifecycle import endings, history, merging, questions
from turns.lifecycle.journal import journal_of
from turns.lifecycle.leases import close_lease
from turns.lifecycle.locking import lock_leases, transport_of
from turns.lifecycle.states import Phase, move
from turns.models import PULL_WORKER, Lease, Turn
from turns.recovery.verdicts import Verdict, decide
from turns.runners.base import Failure, Interrupted, NotSent, Question, Reply, Result
from turns.runners.questions import checked
from turns.runs.verbs import ask, with_files

OUTCOMES = {Reply: "completed", Question: "asked", Failure: "failed", NotSent: "not_sent"}


class Words(Strict):
    """An agent's output, checked like any other input."""

    text: Text
    attachments: Attachments


@transition
def finish(
    batch: Batch, results: Sequence[tuple[str, Result]], then: Callable[[Batch], None] = lambda _: None
) -> list[bool | Skipped]:
    """Close each lease with its result. False where it has already ended another way. Replaying is harmless.

    `then` is called last, within the same commit.
    """
    held = {lease.id: (lease, turn) for lease, turn in lock_leases(batch, [lease_id for lease_id, _ in results])}
    taken = [_take(batch, *held[lease_id], result) if lease_id in held else SKIPPED for lease_id, result in results]
    then(batch)
    return taken


def _take(batch: Batch, lease: Lease, turn: Turn, result: Result) -> bool:
    # A worker of ours has one result for each lease. A pull worker may bring a second.
    result_digest = digest(json.dumps(vars(result), sort_keys=True)) if lease.holder == PULL_WORKER else None
    # The one write that a replaced holder may still make: its finished answer, while nobody has decided otherwise.
    awaited = lease.outcome == Verdict.PARK and turn.phase == Phase.INTERRUPTED and lease.run == turn.runs
    if lease.closed_at and not (awaited and isinstance(result, Reply)):
        return lease.outcome == OUTCOMES.get(type(result)) and lease.result_digest in (None, result_digest)
    lease.result_digest = result_digest
    questions.withdraw(batch, turn)
    if isinstance(result, Reply | Question | Failure):
        # What a failed replay never came to is part of the failure, and its retry needs it.
        journal = journal_of(batch, turn) if turn.has_merged and not isinstance(result, Failure) else None
        merging.put_back_unread(batch, turn, [*result.unread, *(journal.owed if journal else ())])
    match result:
        case Reply():
            _take_reply(batch, lease, turn, result)
        case Question():
            _take_question(batch, lease, turn, result)
        case Failure(code):
            _fail(batch, lease, turn, as_code(str(code)))
        case NotSent():
            _put_back(batch, lease, turn, result)
        case Interrupted(code):
            turn.handle = None if turn.runner.reattaches else turn.handle
            decide(batch, lease, turn, code)
    return True


def _take_reply(batch: Batch, lease: Lease, turn: Turn, reply: Reply) -> None:
    try:
        words = Words(text=reply.text, attachments=reply.attachments)
    except ValidationError as error:
        return _fail(batch, lease, turn, _fault_of(reply, error))
    history.trust(batch, turn)
    close_lease(batch, lease, "completed", "late" if lease.closed_at else "")
    return endings.complete(batch, turn, *with_files(batch, lease, turn, words.text, words.attachments))


def _take_question(batch: Batch, lease: Lease, turn: Turn, result: Question) -> None:
    try:
        question = checked(result)
    except ValidationError as error:
        return _fail(batch, lease, turn, _fault_of(result, error))
    history.trust(batch, turn)
    close_lease(batch, lease, "asked")
    return ask(batch, lease, turn, question)


def _fault_of(result: Reply | Question, error: ValidationError) -> str:
    if isinstance(result.text, str) and len(result.text.encode(errors="replace")) > MAX_TEXT_BYTES:
        return "answer_too_large"
    return "bad_choices" if "choices" in str(error) else "bad_answer"


def _fail(batch: Batch, lease: Lease, turn: Turn, code: str) -> None:
    close_lease(batch, lease, "failed", code)
    endings.fail(batch, turn, code)


def _put_back(batch: Batch, lease: Lease, turn: Turn, result: NotSent) -> None:
    close_lease(batch, lease, "not_sent", result.code)
    if lease.mode != "resume":
        turn.started = False
        if turn.answer is None:
            turn.handle = None
        else:
            turn.answer_state = Turn.Answer.WAITING
    due_at = max(
        clock.back_off(turn.claimed_at or batch.now, batch.now), clock.after(batch.now, result.retry_after or 0)
    )
    move(batch, turn, Phase.REQUEUED, result.code, due_at)
    if transport_of(batch, turn).drafts:
        batch.before_write(show_waiting, turn.delivery_id)
