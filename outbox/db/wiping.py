"""Make erased content leave SQLite's files.

`secure_delete` zeroes a row where it is, and emptying the log drops its earlier versions. But a row that SQLite once
moved to another page can leave a copy behind, as one short text in a hundred does. Only VACUUM removes those.
"""

import time
from enum import IntEnum
from pathlib import Path

from django.conf import settings
from django.db import connection, transaction

from outbox.db import sql, wal

# VACUUM keeps writers out for 10 to 20 ms a MiB, and a writer waits 5 s.
LARGEST_ROUTINE_MIB = 128
REST_SECONDS_PER_MIB = 15  # so it takes about a thousandth of the time
EMPTY_EVERY_SECONDS = 10  # a busy service erases something ten times a second
MIGRATION_COPY = "db.before-migration-{}.sqlite3"

_next_emptying_at = _next_vacuum_at = 0.0


class State(IntEnum):
    """Kept in the database's `user_version`, so that no crash forgets it. The first release left that at 0."""

    OWED = 0
    BEGUN = 1
    DONE = 2


def note_erasure() -> None:
    """Call in the transaction that erases."""
    if connection.vendor == "sqlite":
        _store(State.OWED)


def wipe() -> bool:
    """Wipe now, however large the database. False if a reader, such as a backup, still needs the old pages."""
    return not _is_owed() or (wal.empty() and _vacuum())


def wipe_if_cheap() -> None:
    """Empty the log, and VACUUM only if no writer would be turned away."""
    global _next_emptying_at, _next_vacuum_at
    now = time.monotonic()
    if now < _next_emptying_at or not _is_owed():
        return
    _next_emptying_at = now + EMPTY_EVERY_SECONDS
    mib = (_read("page_count") - _read("freelist_count")) * _read("page_size") / 2**20
    if wal.empty() and mib <= LARGEST_ROUTINE_MIB and now >= _next_vacuum_at:
        _next_vacuum_at = now + mib * REST_SECONDS_PER_MIB
        _vacuum()


def migration_copies(older_than_seconds: float = 0) -> list[Path]:
    """Nothing in them is ever erased, so they must go whole."""
    copies = settings.HOME.glob(MIGRATION_COPY.format("*") + "*")  # also the log of one that was opened
    return sorted(copy for copy in copies if copy.stat().st_mtime <= time.time() - older_than_seconds)


def _vacuum() -> bool:
    with transaction.atomic():
        _store(State.BEGUN)
    sql.run("VACUUM main")
    if not wal.empty():
        return False
    with transaction.atomic():
        if _read("user_version") == State.BEGUN:  # or another process has erased more meanwhile
            _store(State.DONE)
    return True


def _is_owed() -> bool:
    return connection.vendor == "sqlite" and _read("user_version") != State.DONE


def _read(pragma: str) -> int:
    return int(sql.run(f"PRAGMA {pragma}")[0][0])


def _store(state: State) -> None:
    sql.run(f"PRAGMA user_version={state:d}")
