"""A conversation's earlier exchanges, for agents that keep none of their own."""

import json
from collections import defaultdict
from dataclasses import replace

from outbox import sql
from turns.runners.base import Run, with_attachments

MAX_HISTORY_BYTES = 256 * 1024  # about 64,000 tokens

LATEST = """
    SELECT conversation_id, number, earlier.id,
        octet_length(text) + octet_length(reply) + length(CAST(attachments AS text))
    FROM outbox_conversation lane CROSS JOIN turns_turn earlier
    WHERE lane.id = ANY(%s) AND earlier.id = ANY(ARRAY(
        SELECT id FROM turns_turn
        WHERE conversation_id = lane.id AND number >= lane.history_from AND state = 'completed' AND reply <> ''
        ORDER BY number DESC LIMIT %s
    ))
"""
EXCHANGES = "SELECT conversation_id, number, text, CAST(attachments AS text), reply FROM turns_turn WHERE id = ANY(%s)"


def with_history(runs: list[Run], length: int) -> list[Run]:
    """Give each run its latest exchanges that fit. Sizes are read first, so what does not fit is never loaded."""
    if not (runs and length):
        return runs
    sizes: dict[str, int] = defaultdict(int)
    fitting = []
    for conversation_id, _, pk, size in sorted(sql.run(LATEST, [run.session for run in runs], length), reverse=True):
        sizes[conversation_id] += size
        if sizes[conversation_id] <= MAX_HISTORY_BYTES:
            fitting.append(pk)
    histories = defaultdict(list)
    for conversation_id, _, text, files, reply in sorted(sql.run(EXCHANGES, fitting)):
        histories[conversation_id].append((text if files == "[]" else with_attachments(text, json.loads(files)), reply))
    return [replace(run, history=tuple(histories[run.session])) for run in runs]
