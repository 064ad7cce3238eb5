"""Share SQLite's write lock fairly.

SQLite's waiters sleep and try again, so a busy worker can keep the API out until it gives up. The turnstile is a
second lock, which a writer holds only while it waits for SQLite's. So the last writer cannot get ahead of a waiter.
"""

import fcntl
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper

from outbox.db import wal

WRITES = ("BEGIN", "INSERT", "UPDATE", "DELETE", "VACUUM main")
# It is only for fairness, so nobody waits long for a holder that may be frozen.
LONGEST_WAIT_SECONDS = 1

_threads = threading.Lock()


def install(connection: BaseDatabaseWrapper, **_: Any) -> None:
    if connection.vendor == "sqlite" and _pass_through not in connection.execute_wrappers:
        connection.execute_wrappers.insert(0, _pass_through)


def _pass_through(execute: Callable[..., Any], statement: str, values: Any, many: bool, context: dict[str, Any]) -> Any:
    connection = context["connection"]
    if connection.connection.in_transaction or not statement.startswith(WRITES):
        return execute(statement, values, many, context)
    with _holding_turnstile(_descriptor(str(connection.settings_dict["NAME"]), os.getpid())):
        wal.keep_small(connection)
        return execute(statement, values, many, context)


@cache
def _descriptor(database: str, pid: int) -> int:
    """One for each process: a forked copy would share its parent's lock."""
    return os.open(f"{database}.turnstile", os.O_CREAT | os.O_RDWR, 0o600)


@contextmanager
def _holding_turnstile(descriptor: int) -> Iterator[None]:
    until = time.monotonic() + LONGEST_WAIT_SECONDS
    with ExitStack() as held:
        if _threads.acquire(timeout=LONGEST_WAIT_SECONDS):
            held.callback(_threads.release)
            while time.monotonic() < until:
                with suppress(BlockingIOError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    held.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
                    break
                time.sleep(0.0005)
        yield
