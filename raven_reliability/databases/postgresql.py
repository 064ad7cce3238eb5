"""Connections to PostgreSQL: their settings, and what their errors mean."""

import re
from collections.abc import Callable
from typing import Any

import psycopg
from django.db import DatabaseError, OperationalError
from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from outbox.db.outages import Locked, met_a_lock
from outbox.db.sql import this_thread
from raven_reliability.errors import SetupError

CONNECT_SECONDS = 5
# How long a frozen process can hold its locks.
IDLE_IN_TRANSACTION_SECONDS = 8

SESSION = {
    "lock_timeout": "200ms",  # short, since waiting blocks a thread. Callers that can wait try again
    "idle_in_transaction_session_timeout": f"{IDLE_IN_TRANSACTION_SECONDS}s",
    # The same for a client that freezes or vanishes in mid-result, when its transaction does not count as idle.
    "tcp_user_timeout": f"{IDLE_IN_TRANSACTION_SECONDS}s",
    "tcp_keepalives_idle": "5",
    "tcp_keepalives_interval": "2",
    "jit": "off",
}
# Only for threads that call `use_for_hot_paths`.
HOT_PATHS = {
    # A queue's statistics are always stale, and a plan made for an empty table would scan it once it is full.
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "plan_cache_mode": "force_generic_plan",  # planning a hot statement costs more than running it
}
# Not as start-up `options`, which PgBouncer refuses. What the URL's own `options` set has the source "client".
SET_SESSION = """
    SELECT set_config(name, value, false)
    FROM unnest(%s::text[], %s::text[]) AS wanted (name, value) JOIN pg_settings USING (name) WHERE source <> 'client'
"""
# libpq gives a failed connection no code, and its text can quote a piece of a mistyped password.
CAUSES = {
    "startup parameter": "a pooler refuses the `options` in the URL",
    "authentication failed|no password|pg_hba|role .* does not exist": "it refuses our login",
    "database .* does not exist|no such database": "there is no database of that name",
    "read-only": "it is read-only",
    "too many (clients|connections)|connection slots": "it has no connection to spare",
    "SSL|certificate": "TLS failed",
}


def settings(url: str) -> dict[str, Any]:
    """Each thread keeps a connection of its own."""
    try:
        given = conninfo_to_dict(url) if url.startswith(("postgresql://", "postgres://")) else None
    except psycopg.ProgrammingError:
        given = None
    if not given or not given.get("dbname"):
        raise SetupError("DATABASE_URL must look like postgresql://user:password@host/name; unset it to use SQLite")
    options: dict[str, Any] = {
        "connect_timeout": CONNECT_SECONDS,
        # Notice a vanished server in seconds, not after the kernel's quarter of an hour.
        "keepalives_idle": 5,
        "keepalives_interval": 2,
        "tcp_user_timeout": 10_000,
        "prepare_threshold": 1_000_000,  # only outbox.sql prepares statements, and None would forbid it
    }
    if "," in str(given.get("host")):
        options["target_session_attrs"] = "read-write"  # or we would settle on a standby that is listed first
    return {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": given.pop("dbname"),
        **{key.upper(): given.pop(key, "") for key in ("user", "password", "host", "port")},
        "OPTIONS": options | given,
        "CONN_MAX_AGE": None,
    }


def cause_of(error: Exception) -> str:
    known = (cause for pattern, cause in CAUSES.items() if re.search(pattern, str(error.__cause__ or error)))
    return next(known, "it is unreachable, locked or full")


def install(connection: BaseDatabaseWrapper, **_: Any) -> None:
    """Django calls this for each new connection."""
    if connection.vendor != "postgresql":
        return
    if _name_errors not in connection.execute_wrappers:
        connection.execute_wrappers.insert(0, _name_errors)
    wanted = SESSION | (HOT_PATHS if this_thread.is_hot else {})
    with connection.wrap_database_errors:
        connection.connection.execute(SET_SESSION, [list(wanted), list(wanted.values())])


def _name_errors(execute: Callable[..., Any], statement: str, values: Any, many: bool, context: dict[str, Any]) -> Any:
    try:
        return execute(statement, values, many, context)
    except DatabaseError as error:
        cause = error.__cause__
        if met_a_lock(error):
            raise Locked from cause
        if isinstance(cause, errors.ReadOnlySqlTransaction | errors.IdleInTransactionSessionTimeout):
            context["connection"].connection.close()  # after a failover it leads to the wrong server for good
            raise OperationalError("the database ended or refused the transaction") from cause
        raise
