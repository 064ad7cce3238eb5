"""Hints that another process has committed something. They only save time: whoever waits also looks periodically."""

import os
import select
import socket
import time
from contextlib import suppress
from functools import cache
from typing import Any

import psycopg
from django.db import connection

from outbox.ids import digest

TOPIC = "raven_reliability"
ANNOUNCE = f"pg_notify('{TOPIC}', '')"  # part of a transition's write
# On SQLite each commit moves `data_version`, which has to be polled. A datagram to a doorbell cuts the wait short.
SQLITE_POLL_SECONDS = 0.05
DOORBELLS = 4  # for a worker and a web process, and their successors in a reload


class Sleeper:
    """Lets one thread sleep on its own connection until a commit elsewhere, or until another thread rings."""

    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        self._listening_on: Any = None
        self._notified = False
        self._version = 0
        self._doorbell = _new_bell()

    def wake(self) -> None:
        with suppress(OSError):  # it has been rung often enough, or has just been closed
            self._writer.send(b".")

    def close(self) -> None:
        connection.close()
        self._reader.close()
        self._writer.close()
        self._doorbell.close()

    def wait(self, seconds: float) -> bool:
        """Return whether another connection committed."""
        connection.ensure_connection()
        with connection.wrap_database_errors:
            if connection.vendor == "postgresql":
                return self._listen(connection.connection, seconds)
            return self._poll(connection.connection, seconds)

    def _listen(self, raw: Any, seconds: float) -> bool:
        if raw is not self._listening_on:
            raw.execute(f"LISTEN {TOPIC}")
            raw.add_notify_handler(self._on_notice)
            self._listening_on, self._notified = raw, True
        self._sleep(0 if self._notified else seconds, raw.fileno())
        raw.pgconn.consume_input()
        while notice := raw.pgconn.notifies():
            self._hear(notice.be_pid, raw)
        notified, self._notified = self._notified, False
        return notified

    def _on_notice(self, notice: psycopg.Notify) -> None:
        self._hear(notice.pid, self._listening_on)

    def _hear(self, sender_pid: int, raw: Any) -> None:
        self._notified |= sender_pid != raw.pgconn.backend_pid

    def _poll(self, raw: Any, seconds: float) -> bool:
        until = time.monotonic() + seconds
        for address in () if self._doorbell.getsockname() else _doorbells():
            with suppress(OSError):  # it is taken, or we have one by now
                self._doorbell.bind(address)
        while True:
            with suppress(BlockingIOError):
                for _ in range(100):
                    self._doorbell.recv(1)
            seen, self._version = self._version, raw.execute("PRAGMA data_version").fetchone()[0]
            if seen != self._version:
                return True
            left = until - time.monotonic()
            if self._sleep(min(max(left, 0), SQLITE_POLL_SECONDS), self._doorbell.fileno()) or left <= 0:
                return False

    def _sleep(self, seconds: float, *others: int) -> bool:
        poller = select.poll()  # select() cannot take a descriptor above 1023
        for descriptor in (self._reader.fileno(), *others):
            poller.register(descriptor, select.POLLIN)
        rung = any(ready == self._reader.fileno() for ready, _ in poller.poll(seconds * 1000))
        if rung:
            self._reader.recv(65536)
        return rung


def ring_doorbells() -> None:
    for address in _doorbells():
        with suppress(OSError):  # nobody has it, or it has been rung often enough
            _ringer(os.getpid()).sendto(b".", address)


def _doorbells() -> list[str]:
    """Abstract addresses, which leave no file behind."""
    database = digest(connection.settings_dict["NAME"])
    return [f"\0{TOPIC} {database} {number}" for number in range(DOORBELLS)]


def _new_bell() -> socket.socket:
    bell = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    bell.setblocking(False)
    return bell


@cache
def _ringer(pid: int) -> socket.socket:
    """One for each process, since a fork of `serve` lets go of what it inherits."""
    return _new_bell()
