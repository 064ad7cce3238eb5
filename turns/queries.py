"""The written-out SQL of turns. `tests/test_hot_paths.py` checks how many of these a turn costs, and their plans."""

from functools import cache

from outbox.db.queries import claimable, first_in_queues
from outbox.db.rows import Select
from outbox.db.sql import Dialect, Query
from turns.models import Turn


def _size(d: Dialect, turn: str) -> str:
    return f"{d.bytes_in(f'{turn}.text')} + coalesce(length(CAST({turn}.about AS text)), 0)"


# For intake.

REPEATED_OR_ASKING = Select(
    Turn,
    lambda d: (
        "id "
        + d.in_rows(f"""
        SELECT id FROM turns_turn WHERE key_digest {d.in_list(":key_digests")} UNION ALL
        SELECT id FROM turns_turn
        WHERE conversation_id {d.in_list(":conversation_ids")} AND question_message_id IS NOT NULL
    """)
    ),
)

# For a worker with chat channels, which asks in every round. Mostly there is none, and the ORM's query is spared.

ANY_TO_GATHER = Query(lambda d: "SELECT gather_at FROM turns_turn WHERE gather_at IS NOT NULL LIMIT 1")
ANY_TO_FETCH = Query(lambda d: "SELECT due_at FROM turns_fetch ORDER BY due_at LIMIT 1")

# For the fair order, which `lifecycle/fair_order.py` explains.

MAKE_FIRST_TURNS_DUE = Query(
    lambda d: (
        f"""
        UPDATE turns_turn SET due_at = :now, round = head.round FROM (
            SELECT id, row_number() OVER (PARTITION BY channel_id, sender ORDER BY accepted_at) + coalesce(
                (SELECT max(round) FROM turns_turn
                 WHERE channel_id = turn.channel_id AND sender = turn.sender AND due_at IS NOT NULL),
                (SELECT min(round) FROM turns_turn
                 WHERE agent = turn.agent AND channel_id = turn.channel_id AND due_at IS NOT NULL),
                0
            ) AS round
            FROM turns_turn turn WHERE phase = 'queued' AND due_at IS NULL AND id {first_in_queues(d, "turns_turn")}
        ) head WHERE turns_turn.id = head.id
    """
    )
)


@cache
def due_turns(only_unlocked: bool) -> Query:
    """The next turns of each of these channels."""

    def write(d: Dialect) -> str:
        of_channel = f"""
            SELECT id FROM turns_turn WHERE agent = :agent AND channel_id = channel.id AND {claimable(d, only_unlocked)}
            ORDER BY round, due_at LIMIT :limit
        """
        return f"""
            SELECT channel_id, round, due_at, due.id, conversation_id, {_size(d, "due")}
            FROM outbox_channel channel CROSS JOIN turns_turn due
            WHERE NOT paused AND channel.name {d.in_list(":channels")}
            AND NOT EXISTS (SELECT 1 FROM turns_agenthold WHERE id = :agent)
            AND due.id {d.in_rows(of_channel)}
        """

    return Query(write)


# For merging.

MERGED_TURNS = Select(Turn, lambda d: f"merged_into {d.in_list(':ids')}")
TURNS_BEHIND = Query(
    lambda d: (
        f"""
        SELECT id, CASE WHEN phase = 'queued' AND runs = 1 THEN merge_key END, {_size(d, "turn")},
            CAST(attachments AS text), gather_at IS NOT NULL OR fetching > 0
        FROM turns_turn turn WHERE conversation_id = :conversation_id AND place > :place ORDER BY place LIMIT :limit
    """
    )
)
STEERED_LEASES = Query(
    lambda d: (
        f"""
        SELECT lease.id FROM turns_lease lease CROSS JOIN turns_turn turn
        WHERE lease.id {d.in_list(":ids")} AND turn.id = lease.turn_id
        AND (lease.closed_at IS NOT NULL OR turn.merge_key = (
            SELECT CASE WHEN runs = 1 AND gather_at IS NULL AND fetching = 0 THEN merge_key END FROM turns_turn
            WHERE conversation_id = turn.conversation_id AND place > turn.place ORDER BY place LIMIT 1
        ))
    """
    )
)

# For leases.

COUNT_OPEN_LEASES = Query(lambda d: "SELECT count(*) FROM turns_lease WHERE agent = :agent AND expires_at IS NOT NULL")
OWNERS_OF_LEASES = Query(
    lambda d: (
        f"""
        SELECT lease.id, lease.agent, {_size(d, "turn")} FROM turns_lease lease CROSS JOIN turns_turn turn
        WHERE lease.id {d.in_list(":ids")} AND turn.id = lease.turn_id
    """
    )
)

# For history. A retry is given the turns that were answered since, too.

_LATEST_ANSWERED = """
    SELECT id FROM turns_turn
    WHERE conversation_id = conversation.id AND state = 'completed' AND reply <> ''
    AND number >= conversation.history_from AND number >= turn.session_from AND session_from = turn.session_from
    AND number <= CASE WHEN turn.runs = 1 THEN turn.number ELSE conversation.last_number END
    ORDER BY number DESC LIMIT :length
"""
EXCHANGE_SIZES = Query(
    lambda d: (
        f"""
        SELECT turn.id, earlier.number, earlier.id, {d.bytes_in("earlier.reply")} + CASE WHEN earlier.prompt = ''
            THEN {d.bytes_in("earlier.text")} + length(CAST(earlier.attachments AS text))
            ELSE {d.bytes_in("earlier.prompt")} END
        FROM turns_turn turn CROSS JOIN outbox_conversation conversation CROSS JOIN turns_turn earlier
        WHERE turn.id {d.in_list(":turn_ids")} AND conversation.id = turn.conversation_id
        AND earlier.id {d.in_rows(_LATEST_ANSWERED)}
    """
    )
)
EXCHANGES = Query(
    lambda d: (
        f"""
        SELECT number, id, prompt, text, CAST(attachments AS text), reply FROM turns_turn
        WHERE id {d.in_list(":ids")}
    """
    )
)

# For the sweep, which mostly has nothing to do. Building its queries would be half of what an idle worker costs.

ANY_TO_SWEEP = Query(
    lambda d: (
        """
        SELECT EXISTS (SELECT 1 FROM turns_agenthold)
        OR EXISTS (SELECT 1 FROM turns_turn WHERE phase = 'held')
        OR EXISTS (SELECT 1 FROM turns_turn WHERE deadline_at <= :now)
        OR EXISTS (SELECT 1 FROM turns_lease WHERE expires_at <= :now)
        OR EXISTS (SELECT 1 FROM outbox_attempt WHERE expires_at <= :now)
        OR EXISTS (SELECT 1 FROM outbox_message WHERE signs_seen IS NOT NULL)
        OR EXISTS (
            SELECT 1 FROM outbox_channel
            WHERE (SELECT min(queued_at) FROM outbox_message
                   WHERE channel_id = outbox_channel.id AND queued_at IS NOT NULL) <= :queued_by
        )
    """
    )
)
