"""Stored history, made quickly: one turn is finished by the real transitions, and SQL copies its rows."""

import json
import os
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import NamedTuple

import django

from outbox.ids import IdField
from raven_reliability.config import home

TURNS_PER_CONVERSATION = 10
# Older than the front page's chart, and younger than retention.
OLDEST_SECONDS, NEWEST_SECONDS = 29 * 86400, 25 * 3600
# The copies refer to each other as their originals do, so checking each foreign key would only cost time.
IN_A_HURRY = {
    "postgresql": ["SET session_replication_role = replica"],
    "sqlite": [
        f"PRAGMA {each}"
        for each in ("foreign_keys = OFF", "journal_mode = OFF", "synchronous = OFF", "cache_size = -500000")
    ],
}


class History(NamedTuple):
    """Delivered turns, spread over a month. Each has a message id of its own, and each ten a sender and a chat."""

    count: int
    state: str = "completed"  # or "failed"
    channel: str = "shop"
    name: str = ""  # with this, all are of the sender NAME-sender in NAME-chat, and have the id NAME-message


def store_history(service, *histories):
    """Add them to a stopped service that has no unfinished work."""
    subprocess.run(
        [sys.executable, "-m", "tests.benchmarks.stored", json.dumps(histories)], env=service.env, check=True
    )


def finish_one(history):
    """Returns its rows, its conversation first."""
    from tests.harness import steps
    from turns.intake.accepting import accept
    from turns.intake.incoming import Incoming
    from turns.runners.base import Failure, Reply
    from turns.runs.results import finish

    name = history.name or uuid.uuid4().hex
    ids = {"conversation": f"{name}-chat", "sender": f"{name}-sender", "message_id": f"{name}-message"}
    turn = accept([Incoming(channel=history.channel, text="q" * 100, **ids)])[0].turn
    (run,) = steps.claim(turn.agent)
    finish([(run.lease_id, Reply("a" * 300) if history.state == "completed" else Failure("agent_error"))])
    steps.deliver(history.channel)
    turn = steps.fresh(turn)
    message = turn.delivery.messages.get()
    return [turn.conversation, turn.delivery, turn, turn.leases.get(), message, message.attempts.get()]


def copy(cursor, row, history, conversation):
    """Insert the copies of one row, numbered by `n`."""
    postgresql, count, step = cursor.db.vendor == "postgresql", history.count, 2**32 // history.count
    per_conversation = count if history.name else TURNS_PER_CONVERSATION
    nth = f"(n % {per_conversation})"
    age = f"({OLDEST_SECONDS} - n * {(OLDEST_SECONDS - NEWEST_SECONDS) / count})"

    def digits(number):
        return f"lpad(to_hex(CAST({number} AS bigint)), 8, '0')" if postgresql else f"printf('%08x', {number})"

    def digest(column, number):
        # Spread over the whole key space, as real digests are, but in order, which is far quicker to index.
        return f"{digits(f'{number} * {step}')} || substr({column}, 9)"

    def value(field):
        column, original = f'original."{field.column}"', getattr(row, field.attname)
        is_shared = original in (conversation.id, conversation.address) or field.name == "sender_digest"
        if original is None or (history.name and (is_shared or field.name == "message_digest")):
            return column
        if is_shared:
            return digest(column, f"(n - {nth})")
        if field.get_internal_type() == "DateTimeField":
            if postgresql:
                return f"{column} - {age} * interval '1 second'"
            return f"strftime('%Y-%m-%d %H:%M:%f', {column}, -{age} || ' seconds') || '001'"
        if field.name.endswith("_digest"):
            return digest(column, "n")
        if isinstance(field.target_field if field.is_relation else field, IdField):
            return f"{digits(f'{int(original[:8], 16)} - {age}')} || {digits('n')} || substr({column}, 17)"
        if field.name == "number":
            return f"{column} + ({nth} + 1) * {conversation.last_number}"
        return f"{column} * {per_conversation + 1}" if field.name == "last_number" else column

    fields, table = row._meta.concrete_fields, row._meta.db_table
    if history.name and row is conversation:
        cursor.execute(f"UPDATE {table} SET last_number = last_number * {count + 1} WHERE id = %s", [row.id])
        return
    stride = per_conversation if row is conversation else 1
    cursor.execute(
        f"""WITH RECURSIVE numbers(n) AS (
            SELECT CAST(0 AS bigint) UNION ALL SELECT n + {stride} FROM numbers WHERE n + {stride} < {count}
        )
        INSERT INTO {table} ({", ".join(f'"{field.column}"' for field in fields)})
        SELECT {", ".join(map(value, fields))} FROM {table} original CROSS JOIN numbers
        WHERE original.id = '{row.id}'"""
    )
    cursor.execute(f"DELETE FROM {table} WHERE id = %s", [row.id])


def main(histories):
    os.environ["DJANGO_SETTINGS_MODULE"] = "raven_reliability.settings"
    home.prepare(with_config=False)
    django.setup()
    from django.db import connection

    from raven_reliability.serving.startup import prepare_database

    prepare_database()
    originals = [finish_one(history) for history in histories]
    postgresql = connection.vendor == "postgresql"

    def fill(rows_of_a_table):
        with closing(connection), connection.cursor() as cursor:
            for statement in IN_A_HURRY[connection.vendor]:
                cursor.execute(statement)
            for row, history, (conversation, *_) in zip(rows_of_a_table, histories, originals, strict=True):
                copy(cursor, row, history, conversation)
            # What autovacuum would have done by now.
            cursor.execute(f"VACUUM ANALYZE {row._meta.db_table}" if postgresql else "PRAGMA journal_mode = WAL")

    connection.close()
    with ThreadPoolExecutor(os.cpu_count() if postgresql else 1) as pool:
        list(pool.map(fill, zip(*originals, strict=True)))
    if postgresql:
        connection.cursor().execute("CHECKPOINT")


if __name__ == "__main__":
    main([History(*each) for each in json.loads(sys.argv[1])])
