"""A conversation's earlier exchanges, for agents that keep none of their own."""

import json
from collections import defaultdict
from dataclasses import replace

from outbox.db.batch import Batch
from outbox.models import Conversation
from turns import queries
from turns.models import Turn
from turns.runners.base import Run
from turns.runners.messages import with_attachments

MAX_HISTORY_BYTES = 256 * 1024  # about 64,000 tokens


def with_history(runs: list[Run], length: int) -> list[Run]:
    """Give each run its latest exchanges that fit. Sizes are read first, so what does not fit is never loaded."""
    if not (runs and length):
        return runs
    sizes: dict[str, int] = defaultdict(int)
    wanted_by = {}  # a conversation has one run at a time
    latest = queries.EXCHANGE_SIZES(turn_ids=[run.turn_id for run in runs], length=length)
    for turn_id, _, pk, size in sorted(latest, reverse=True):
        sizes[turn_id] += size
        if sizes[turn_id] <= MAX_HISTORY_BYTES:
            wanted_by[pk] = turn_id
    histories = defaultdict(list)
    for _, pk, prompt, text, files, reply in sorted(queries.EXCHANGES(ids=list(wanted_by))):
        asked = prompt or (text if files == "[]" else with_attachments(text, json.loads(files)))
        histories[wanted_by[pk]].append((asked, reply))
    return [replace(run, history=tuple(histories[run.turn_id])) for run in runs]


def blame(batch: Batch, turn: Turn, *, sure: bool) -> None:
    conversation = batch.get(Conversation, turn.conversation_id)
    if sure or conversation.history_blamed:
        # A retry of an old turn was given the later ones too, so they all go.
        since = turn.number if turn.runs == 1 else conversation.last_number
        conversation.history_from = max(conversation.history_from, since)
    conversation.history_blamed = not (sure or conversation.history_blamed)


def trust(batch: Batch, turn: Turn) -> None:
    batch.get(Conversation, turn.conversation_id).history_blamed = False
