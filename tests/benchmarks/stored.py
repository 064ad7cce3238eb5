"""Stored history, made quickly: one turn is finished by the real transitions, and SQL copies its rows."""

import os
import subprocess
import sys
import uuid

import django

from outbox.ids import IdField
from raven_reliability.config import home

TURNS_PER_CONVERSATION = 10
# Older than the front page's chart, and younger than retention.
OLDEST_SECONDS, NEWEST_SECONDS = 29 * 86400, 25 * 3600


def store_history(service, count, state="completed"):
    """Add `count` delivered turns, `completed` or `failed`, to a stopped service that has no unfinished work."""
    subprocess.run([sys.executable, "-m", "tests.benchmarks.stored", str(count), state], env=service.env, check=True)


def finish_one(state):
    """Returns its rows, each after those that it refers to."""
    from tests.harness import steps
    from turns.intake.accepting import accept
    from turns.intake.incoming import Incoming
    from turns.runners.base import Failure, Reply
    from turns.runs.results import finish

    turn = accept([Incoming(channel="shop", conversation=uuid.uuid4().hex, message_id="0", text="q" * 100)])[0].turn
    (run,) = steps.claim()
    finish([(run.lease_id, Reply("a" * 300) if state == "completed" else Failure("agent_error"))])
    steps.deliver()
    turn = steps.fresh(turn)
    message = turn.delivery.messages.get()
    return [turn.conversation, turn.delivery, turn, turn.leases.get(), message, message.attempts.get()]


def copy(cursor, row, count, conversation):
    """Insert the copies of one row, numbered by `n`."""
    postgresql, step = cursor.db.vendor == "postgresql", 2**32 // count
    nth = f"(n % {TURNS_PER_CONVERSATION})"
    age = f"({OLDEST_SECONDS} - n * {(OLDEST_SECONDS - NEWEST_SECONDS) / count})"

    def digits(number):
        return f"lpad(to_hex(CAST({number} AS bigint)), 8, '0')" if postgresql else f"printf('%08x', {number})"

    def digest(column, number):
        # Spread over the whole key space, as real digests are, but in order, which is far quicker to index.
        return f"{digits(f'{number} * {step}')} || substr({column}, 9)"

    def value(field):
        column, original = f'original."{field.column}"', getattr(row, field.attname)
        if original is None:
            return column
        if original in (conversation.id, conversation.address):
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
            return f"{column} + {nth} * {conversation.last_number}"
        return f"{column} * {TURNS_PER_CONVERSATION}" if field.name == "last_number" else column

    fields, table = row._meta.concrete_fields, row._meta.db_table
    stride = TURNS_PER_CONVERSATION if row is conversation else 1
    cursor.execute(
        f"""WITH RECURSIVE numbers(n) AS (
            SELECT CAST(0 AS bigint) UNION ALL SELECT n + {stride} FROM numbers WHERE n + {stride} < {count}
        )
        INSERT INTO {table} ({", ".join(f'"{field.column}"' for field in fields)})
        SELECT {", ".join(map(value, fields))} FROM {table} original CROSS JOIN numbers
        WHERE original.id = '{row.id}'"""
    )


def main(count, state):
    os.environ["DJANGO_SETTINGS_MODULE"] = "raven_reliability.settings"
    home.prepare(with_config=False)
    django.setup()
    from django.db import connection

    from raven_reliability.serving.startup import prepare_database

    prepare_database()
    rows = finish_one(state)
    postgresql = connection.vendor == "postgresql"
    with connection.cursor() as cursor:
        # The copies refer to each other as their originals do, so checking each foreign key would only cost time.
        cursor.execute("SET session_replication_role = replica" if postgresql else "PRAGMA foreign_keys = OFF")
        for row in rows:
            copy(cursor, row, count, rows[0])
        for row in reversed(rows):
            cursor.execute(f"DELETE FROM {row._meta.db_table} WHERE id = %s", [row.id])
        # What autovacuum and the checkpointer would have done by now.
        for statement in ("VACUUM ANALYZE", "CHECKPOINT") if postgresql else ("PRAGMA wal_checkpoint(TRUNCATE)",):
            cursor.execute(statement)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
