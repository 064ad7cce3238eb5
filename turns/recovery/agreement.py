"""Nodes on one PostgreSQL must agree on what may run again, where it is answered, and when it is erased.

Each process holds a shared advisory lock that is numbered by those settings. The lock goes with its connection, so a
dead node counts for nothing and a frozen one still counts.
"""

from django.conf import settings
from django.db import connection

from outbox.db import sql
from outbox.ids import digest

LOCK_CLASS = 0x52415645
OTHER_NUMBERS = """
    SELECT 1 FROM pg_locks JOIN pg_database ON pg_database.oid = database
    WHERE datname = current_database() AND locktype = 'advisory' AND objsubid = 2
    AND classid::bigint = %s AND objid::bigint <> %s
"""


def declare() -> None:
    if connection.vendor == "postgresql":
        sql.run("SELECT pg_advisory_lock_shared(%s, %s)", LOCK_CLASS, _number())


def others_disagree() -> bool:
    return connection.vendor == "postgresql" and bool(sql.run(OTHER_NUMBERS, LOCK_CLASS, _number()))


def _number() -> int:
    """Addresses, secrets and limits are left out, so that they can change one node at a time."""
    agents = sorted((name, one.kind, one.replay_safe) for name, one in settings.AGENTS.items())
    channels = sorted((name, one.kind, one.agent) for name, one in settings.CHANNELS.items())
    days = float(settings.RETENTION.text_days), float(settings.RETENTION.record_days)
    return int(digest(agents, channels, days)[:7], 16)
