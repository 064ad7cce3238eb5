"""Let one sender's consecutive messages share a run. Each stays a turn of its own, which follows the first."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from outbox.base.content import MAX_ATTACHMENTS, MAX_TEXT_BYTES
from outbox.db.batch import Batch
from outbox.messages.queueing import reopen, say_last
from outbox.models import Conversation
from outbox.transport import MessageType
from turns import queries
from turns.lifecycle.locking import delivery_of, fetch_turns, merged_turns
from turns.lifecycle.states import IN_QUEUE, Phase, move, share_state
from turns.models import Turn
from turns.runners.messages import Said

MOST_MESSAGES = 50


@dataclass
class Burst:
    """The turns that could join a run."""

    turn_ids: list[str]
    more_to_come: bool = False  # the next still waits for its files, or for what it quotes


def burst_behind(batch: Batch, turn: Turn) -> Burst:
    """As many as keep the whole run within the limits of one message."""
    burst = Burst([])
    if not turn.merge_key or batch.get(Conversation, turn.conversation_id).queued_turns < 2:
        return burst
    messages = [turn, *merged_turns(batch, turn)]
    size = sum(len(one.text.encode()) + len(json.dumps(one.about) if one.about else "") for one in messages)
    files = sum(len(one.attachments) for one in messages)
    for pk, merge_key, its_size, its_files, gathering in queries.TURNS_BEHIND(
        conversation_id=turn.conversation_id, place=turn.place, limit=MOST_MESSAGES - len(messages)
    ):
        size, files = size + its_size + len("\n"), files + len(json.loads(its_files))
        if merge_key != turn.merge_key or size > MAX_TEXT_BYTES or files > MAX_ATTACHMENTS:
            break
        if gathering:
            burst.more_to_come = True
            break
        burst.turn_ids.append(pk)
    return burst


def merge(batch: Batch, turn: Turn, turn_ids: Sequence[str], take_key: str = "") -> None:
    """From this commit on they share its fate. Their own deliveries end in silence, which removes their indicators."""
    if not turn.has_merged:
        batch.whole.add(turn.id)
    for one in fetch_turns(batch, turn_ids):
        move(batch, one, Phase.MERGED)
        one.merged_into, one.take_key, turn.has_merged = turn.id, take_key, True
        say_last(batch, delivery_of(batch, one))
    share_state(batch, turn)


def put_back_unread(batch: Batch, turn: Turn, turn_ids: Collection[str]) -> None:
    """Call before the run's ending. Only what its agent took can be unread: the claim itself carried the rest."""
    if turn_ids:
        put_back(batch, turn, [one for one in merged_turns(batch, turn) if one.take_key and one.id in turn_ids])


def put_back(batch: Batch, turn: Turn, merged: list[Turn]) -> None:
    """They run next, on their own."""
    for one in merged:
        one.merged_into, one.take_key, one.runs, one.claimed_at = None, "", 1, None
        move(batch, one, Phase.QUEUED)
        # Its number lies just before its old place. That is free only while the turn has kept its own place.
        if turn.phase in IN_QUEUE and turn.place and turn.place < one.number:
            one.place = one.number
        reopen(batch, delivery_of(batch, one), superseded={MessageType.CLEAR}, ahead=one.ahead)


def forget_takes(batch: Batch, turn: Turn) -> None:
    """The agent starts again, or goes on from an answer. What it took so far is now part of the run's beginning."""
    turn.empty_takes = ""
    for one in merged_turns(batch, turn):
        one.take_key = ""


def messages_of(batch: Batch, turn: Turn) -> list[Said]:
    return [turn.said, *(one.said for one in merged_turns(batch, turn))]
