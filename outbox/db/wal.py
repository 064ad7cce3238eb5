"""Copy SQLite's write-ahead log into the database, only ever while holding the write lock.

Before 3.51.3, a checkpoint that begins just as another connection starts the log over indicators pages as copied that
never were, and commits are lost (sqlite.org/wal.html, "The WAL-Reset Bug"). SQLite's automatic checkpoint runs after
a commit has let go of the lock, and its stricter modes go on without the lock if they cannot get it. So we use none
of those. The checkpoint of the last connection to close is safe: it locks the whole database.
"""

import os
import sqlite3
import time
from contextlib import closing, suppress

from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

# About SQLite's own 1,000 pages. The file is cut back to this size when the log starts over, so only a log that has
# grown since is larger.
LIMIT_BYTES = 4 << 20
PRAGMAS = f"PRAGMA journal_mode=WAL; PRAGMA wal_autocheckpoint=0; PRAGMA journal_size_limit={LIMIT_BYTES}"
HEADER_BYTES = 32 + 24  # of the log, and of its first page
EMPTYING_WAITS = (0, 0.01, 0.03, 0.1, 0.3)  # for readers, which keep the log from starting over


def keep_small(database: BaseDatabaseWrapper) -> None:
    """Call before a write, which then starts the log over."""
    if _size(database) > LIMIT_BYTES:
        with database.wrap_database_errors:
            database.connection.execute("BEGIN IMMEDIATE")
            try:
                if _size(database) > LIMIT_BYTES:  # the writer that we waited for may have seen to it
                    _checkpoint(database)
            finally:
                database.connection.rollback()


def empty() -> bool:
    """Leave no earlier version of a page in the database or its log. False if a reader still needs one."""
    database = connections[DEFAULT_DB_ALIAS]
    for wait in EMPTYING_WAITS:
        time.sleep(wait)
        with transaction.atomic():
            _checkpoint(database)
        with database.wrap_database_errors:
            raw = database.connection
            raw.execute("PRAGMA journal_size_limit=0")
            try:
                raw.execute("PRAGMA application_id=0")  # changes nothing, but writes one page
            finally:
                raw.execute(f"PRAGMA journal_size_limit={LIMIT_BYTES}")
            if _size(database) == HEADER_BYTES + raw.execute("PRAGMA page_size").fetchone()[0]:
                return True
    return False


def _checkpoint(database: BaseDatabaseWrapper) -> None:
    """The caller holds the lock, and a connection cannot checkpoint inside its own transaction.

    If it fails, as on a full disk, the log still holds everything, and the next write tries again.
    """
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(database.settings_dict["NAME"])) as other:
        other.execute("PRAGMA wal_checkpoint(PASSIVE)")


def _size(database: BaseDatabaseWrapper) -> int:
    try:
        return os.stat(f"{database.settings_dict['NAME']}-wal").st_size
    except FileNotFoundError:
        return 0
