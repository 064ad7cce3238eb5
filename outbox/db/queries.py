"""The outbox's written-out SQL. `tests/test_hot_paths.py` checks how many of these a turn costs, and their plans."""

from functools import cache

from outbox.db.rows import Model, Select, Table
from outbox.db.sql import Dialect, Query
from outbox.models import Attempt, Channel, Conversation, Message

# For the unit of work.


@cache
def by_ids(model: type[Model]) -> Select[Model]:
    return Select(model, lambda d: f"id {d.in_list(':ids')}")


@cache
def lock_conversations(of: Table | None, skip_locked: bool) -> Select[Conversation]:
    """Those with these ids or, given a model, those of its rows with these ids. In one order, against deadlocks."""

    def where(d: Dialect) -> str:
        ids = d.in_list(":ids")
        which = d.in_rows(f"SELECT conversation_id FROM {of._meta.db_table} WHERE id {ids}") if of else ids
        return f"id {which} ORDER BY id {d.locking('FOR UPDATE' + ' SKIP LOCKED' * skip_locked)}"

    return Select(Conversation, where)


ALL_CHANNELS = Select(Channel, lambda d: "TRUE")
LOCK_CHANNEL = Select(Channel, lambda d: f"id = :id {d.locking('FOR NO KEY UPDATE')}")
KNOWN_CONVERSATIONS = Query(lambda d: f"SELECT id FROM outbox_conversation WHERE id {d.in_list(':ids')}")

# PostgreSQL alone.
ADVISORY_LOCK = Query(lambda d: "SELECT pg_advisory_xact_lock(hashtext(:subject))")
TRY_ADVISORY_LOCK = Query(lambda d: "SELECT pg_try_advisory_xact_lock(hashtext(:subject))")

# For queues and claims. The queries of turns use these two as well.


def first_in_queues(d: Dialect, table: str) -> str:
    """The first row in the queue of each conversation in `:conversation_ids`."""
    first = f"SELECT id FROM {table} WHERE conversation_id = conversation.id AND place IS NOT NULL ORDER BY place"
    conversations = f"outbox_conversation conversation WHERE conversation.id {d.in_list(':conversation_ids')}"
    return d.in_rows(f"SELECT ({first} LIMIT 1) FROM {conversations}")


def claimable(d: Dialect, only_unlocked: bool) -> str:
    """Asking whether a conversation is locked writes to it, so a claim does that only on a second look."""
    unlocked = "AND EXISTS (SELECT 1 FROM outbox_conversation WHERE id = conversation_id FOR SHARE SKIP LOCKED)"
    return f"due_at <= :now AND NOT (id {d.in_list(':set_aside')}) {d.locking(unlocked) * only_unlocked}"


MAKE_FIRST_MESSAGES_DUE = Query(
    lambda d: (
        f"""
        UPDATE outbox_message SET due_at = :now
        WHERE state = 'pending' AND due_at IS NULL AND id {first_in_queues(d, "outbox_message")}
    """
    )
)
WITH_QUEUED_MESSAGES = Query(
    lambda d: f"SELECT conversation_id FROM outbox_message WHERE id {first_in_queues(d, 'outbox_message')}"
)
READY_CHANNELS = Select(
    Channel,
    lambda d: (
        """
        NOT paused AND (probe_at IS NULL OR probe_at <= :now)
        AND EXISTS (SELECT 1 FROM outbox_message WHERE channel_id = outbox_channel.id AND due_at <= :now)
    """
    ),
)


@cache
def due_messages(only_unlocked: bool) -> Query:
    return Query(
        lambda d: (
            f"""
            SELECT id, conversation_id, size FROM outbox_message
            WHERE channel_id = :channel_id AND type {d.in_list(":types")} AND {claimable(d, only_unlocked)}
            ORDER BY due_at LIMIT :limit
        """
        )
    )


POSTS_IN_FLIGHT = Select(Attempt, lambda d: f"conversation_id {d.in_list(':conversation_ids')} AND is_posting")

# For deliveries.

UNSENT_MESSAGES = Query(
    lambda d: (
        f"""
        SELECT max(number), delivery_id, type, state, code FROM outbox_message
        WHERE delivery_id {d.in_list(":delivery_ids")} AND NOT (id {d.in_list(":but_not")})
        AND state NOT IN ('sent', 'withdrawn', 'cancelled')
        GROUP BY delivery_id, type, state, code
    """
    )
)
NEVER_SENT = Select(Message, lambda d: "delivery_id = :delivery_id AND state <> 'sent'")
SHOWING_INDICATORS = Select(
    Message, lambda d: f"delivery_id {d.in_list(':delivery_ids')} AND showing IN ('live', 'taken')"
)

# For files. The ORM would write each byte out as text.

ADD_CHUNK = Query(lambda d: "INSERT INTO outbox_filechunk (file_id, start, data) VALUES (:file_id, :start, :data)")
CHUNK = Query(lambda d: "SELECT data FROM outbox_filechunk WHERE file_id = :file_id AND start = :start")

# For the API.

OWNERS_OF_ATTEMPTS = Query(
    lambda d: (
        f"""
        SELECT attempt.id, (SELECT name FROM outbox_channel WHERE id = message.channel_id), message.size
        FROM outbox_attempt attempt CROSS JOIN outbox_message message
        WHERE attempt.id {d.in_list(":ids")} AND message.id = attempt.message_id
    """
    )
)
