"""Claim turns for an agent."""

from datetime import datetime
from functools import partial

from django.conf import settings

from outbox.db import clock
from outbox.db.batch import Batch
from outbox.db.claiming import Candidate, claim_some
from outbox.db.isolation import BATCH_CHARACTERS
from outbox.db.transitions import transition
from outbox.messages.drafts import show_working
from outbox.messages.progress import show_progress
from outbox.models import Conversation, Message
from turns import queries
from turns.lifecycle import fair_order, merging, questions
from turns.lifecycle.journal import journal_of, rewind
from turns.lifecycle.leases import open_leases
from turns.lifecycle.locking import delivery_of, fetch_turns, merged_turns, transport_of
from turns.lifecycle.states import move
from turns.models import Lease, Turn
from turns.recovery import hosts
from turns.recovery.verdicts import MAX_LAPSES
from turns.runners.base import Mode, Run
from turns.runners.messages import joined_attachments, joined_text, said
from turns.runners.policy import policy_of

FETCHING_SECONDS = 30  # for which a turn is put off. The end of the fetch makes it due at once
LONGEST_BURST = 10  # times `merge_within_seconds`


def claimable(agent: str, limit: int, now: datetime, only_unlocked: bool = False) -> list[Candidate]:
    """The next turns that the agent's concurrency has room for."""
    found = fair_order.next_in_order(agent, limit, now, only_unlocked)
    return found and found[: _room(agent)]


def _room(agent: str) -> int:
    ((running,),) = queries.COUNT_OPEN_LEASES(agent=agent)
    return int(max(settings.AGENTS[agent].concurrency - running, 0))


def claim(agent: str, holder: str, limit: int, now: datetime) -> list[Run]:
    find = partial(claimable, agent, min(limit, settings.AGENTS[agent].concurrency), now)
    return claim_some(find, lambda candidates: _claim(agent, candidates, holder))


@transition
def _claim(batch: Batch, agent: str, candidates: list[Candidate], holder: str) -> list[Run] | None:
    # Two claimers could each fill the same free slots. A worker looks again soon, and must not wait for a frozen one.
    if settings.AGENTS[agent].pulled:
        batch.advisory_lock(f"agent {agent}")
    elif not batch.try_advisory_lock(f"agent {agent}"):
        return None
    candidates = candidates[: _room(agent)]
    locked = batch.lock([candidate.conversation_id for candidate in candidates], skip_locked=True)
    turns = fetch_turns(batch, [candidate.id for candidate in candidates if candidate.conversation_id in locked])
    fair_order.note_served(agent, [turn.channel_id for turn in turns])
    runs, room = [], BATCH_CHARACTERS
    for turn in turns:
        if room > 0 and _still_due(batch, turn) and (burst := _finished_burst(batch, turn)) is not None:
            runs.append(_lease(batch, turn, holder, burst))
            room -= len(runs[-1].text)
    batch.reconcile()
    batch.wakes_others = bool(batch.held(Message))  # such as a placeholder that now says more
    return runs


def _still_due(batch: Batch, turn: Turn) -> bool:
    if not turn.due_at or turn.due_at > batch.now or batch.channels[turn.channel_id].paused:
        return False
    if turn.gather_at or turn.fetching:
        turn.due_at = clock.after(batch.now, FETCHING_SECONDS if turn.phase == Turn.Phase.QUEUED else 1)
        return False
    if (turn.deadline_at and turn.deadline_at <= batch.now) or _must_run_alone(batch, turn) or _is_foreign(turn):
        turn.due_at = clock.after(batch.now, 1)  # past its deadline, it is the sweep's
        return False
    return True


def _finished_burst(batch: Batch, turn: Turn) -> list[str] | None:
    """The turns that its first claim merges. None while their sender may still be writing."""
    transport = transport_of(batch, turn)
    if not turn.merge_key or turn.claimed_at or turn.runs > 1 or transport.while_busy == "queue":
        return []
    burst, seconds = merging.burst_behind(batch, turn), transport.merge_within_seconds
    last = batch.get(Turn, burst.turn_ids[-1]) if burst.turn_ids else turn
    quiet_at = min(clock.after(last.accepted_at, seconds), clock.after(turn.accepted_at, LONGEST_BURST * seconds))
    # A message from the future is the clock's doing, and no reason to wait.
    if burst.more_to_come or last.accepted_at <= batch.now < quiet_at:
        turn.due_at = clock.after(batch.now, FETCHING_SECONDS) if burst.more_to_come else quiet_at
        return None
    return burst.turn_ids


def _is_foreign(turn: Turn) -> bool:
    """Its handle is another kind of agent's. Ours could not follow that work, and might begin it again."""
    kind = turn.kept_policy["kind"] if turn.kept_policy else turn.runner.kind
    if turn.handle is None or kind == turn.runner.kind:
        return False
    return turn.answer_state != Turn.Answer.WAITING or bool(hosts.knowing("agent", turn.agent, kind))


def _must_run_alone(batch: Batch, turn: Turn) -> bool:
    """Turns on their last try run one at a time, so that one which kills its worker is not the end of the others."""
    if turn.lapses < MAX_LAPSES - 1 or turn.handle is not None:
        return False
    batch.flush()
    return open_leases().filter(turn__lapses__gte=MAX_LAPSES - 1, turn__handle__isnull=True).exists()


def _lease(batch: Batch, turn: Turn, holder: str, burst: list[str]) -> Run:
    lease = Lease(
        turn_id=turn.id,
        conversation_id=turn.conversation_id,
        agent=turn.agent,
        run=turn.runs,
        mode=_mode(turn),
        holder=holder,
        claimed_at=batch.now,
        period_seconds=settings.LEASE_SECONDS,
        expires_at=clock.after(batch.now, settings.LEASE_SECONDS),
    )
    batch.add(lease)
    turn.kept_policy = policy_of(turn.runner)
    turn.replay_safe = turn.runner.replay_safe and (turn.replay_safe or not turn.started)
    is_first_claim, turn.claimed_at = not turn.claimed_at, turn.claimed_at or batch.now
    move(batch, turn, Turn.Phase.RUNNING)
    if journal := journal_of(batch, turn):
        rewind(batch, turn, journal, replays=turn.runner.declares_steps or not _keeps_its_takes(lease, turn))
    elif not _keeps_its_takes(lease, turn):
        if lease.mode == "answer":  # it carries the answer alone, so what an earlier try took has to wait again
            merging.put_back(batch, turn, [one for one in merged_turns(batch, turn) if one.take_key])
        merging.forget_takes(batch, turn)
    if burst:
        merging.merge(batch, turn, burst)
    if turn.merge_key and (conversation := batch.get(Conversation, turn.conversation_id)).queued_turns == 1:
        conversation.open_burst = None
    if turn.ahead and is_first_claim:
        show_progress(batch, delivery_of(batch, turn), turn.ahead, put_off=True)
    if turn.merge_key or transport_of(batch, turn).drafts:
        batch.before_write(show_working, turn.delivery_id)
    if not turn.runner.says_start:
        note_started(batch, lease, turn)
    return _describe(batch, lease, turn)


def _keeps_its_takes(lease: Lease, turn: Turn) -> bool:
    """A run that asked without leaving its stream is still the same run when its answer comes as a claim."""
    return lease.mode == "resume" or (lease.mode == "answer" and bool(questions.key_of(turn)))


def _mode(turn: Turn) -> Mode:
    reattaches = turn.runner.reattaches and turn.answer_state != Turn.Answer.WAITING
    if turn.handle is not None and (reattaches or turn.answer_state == Turn.Answer.EXPIRED):
        return "resume"
    return "run" if turn.answer is None else "answer"


def _describe(batch: Batch, lease: Lease, turn: Turn) -> Run:
    assert turn.deadline_at
    merged, transport = merged_turns(batch, turn), transport_of(batch, turn)
    request = [turn.said, *(one.said for one in merged if not one.take_key)]
    # Format 1 stored only an answer's text and attachments.
    messages = [said(turn.id, turn.sender, "", [], None) | turn.answer] if turn.answer else request
    conversation = batch.get(Conversation, turn.conversation_id)
    return Run(
        lease_id=lease.id,
        turn_id=turn.id,
        run=turn.runs,
        mode=lease.mode,  # type: ignore[arg-type]
        text=joined_text(messages),
        attachments=joined_attachments(messages),
        original_text=joined_text(request),
        question=turn.question,
        handle=turn.handle,
        channel=batch.channels[turn.channel_id].name,
        conversation=conversation.address,
        session=turn.session,
        sender=turn.sender,
        origin=turn.origin,
        context={} if transport.context_is_credential else delivery_of(batch, turn).context,
        seconds_left=(turn.deadline_at - batch.now).total_seconds(),
        last_look=turn.last_look,
        messages=messages,
        takes=list(dict.fromkeys(one.take_key for one in merged if one.take_key and _keeps_its_takes(lease, turn))),
        steerable=bool(turn.merge_key) and transport.while_busy == "steer",
        shows_drafts=transport.drafts,
        declares_steps=turn.runner.declares_steps,
    )


def note_started(batch: Batch, lease: Lease | None, turn: Turn) -> None:
    """From here on, effects may have happened. Without a lease that is only implied, and a first step takes it back."""
    turn.started = True
    if lease:
        lease.started_at = lease.started_at or batch.now
    if turn.answer_state == Turn.Answer.WAITING:
        turn.answer_state = Turn.Answer.UNSURE


def confirm_answer(turn: Turn) -> None:
    if turn.answer_state == Turn.Answer.UNSURE:
        turn.answer_state = Turn.Answer.TAKEN
