"""What `serve` checks and creates before it starts anything."""

import fcntl
import os
import secrets
import socket
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import DatabaseError, connection
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader
from django.utils import timezone

from outbox.db import wiping
from outbox.db.outages import OUTAGE
from outbox.messages.conversations import register_channels
from outbox.models import Channel
from raven_reliability.config import home, loading
from raven_reliability.databases import copying
from raven_reliability.errors import SetupError
from turns.models import BackupStamp
from turns.operations import orphans

OUR_APPS = ("turns", "outbox")
HANDOVER_SECONDS = 2
STARTUP_LOCK = "hashtext('raven-reliability startup')"


def check_config() -> None:
    problems = list(settings.CONFIG.problems())
    if connection.vendor == "sqlite" and settings.CONFIG.server.workers > 1:
        problems.append(("server.workers", "SQLite takes one worker; remove this key, or set DATABASE_URL"))
    loading.refuse(settings.CONFIG_PATH, problems)


def _tries_during_handover() -> Iterator[None]:
    """The processes of a `serve` that was just killed need a moment to go. Yields for each try meanwhile."""
    until = time.monotonic() + HANDOVER_SECONDS
    yield
    while time.monotonic() < until:
        time.sleep(0.05)
        yield


def release() -> str:
    """Changes when other code is installed that needs more than a reload."""
    return f"{metadata.version('raven-reliability')} {MigrationLoader(None).graph.leaf_nodes()}"


def check_port() -> None:
    """Refuse before migrating. Callers are not let in yet, since a migration may take long."""
    listen().close()


def listen() -> socket.socket:
    server = settings.CONFIG.server
    family = socket.AF_INET6 if ":" in server.host else socket.AF_INET
    for _ in _tries_during_handover():
        try:
            return socket.create_server((server.host, server.port), family=family, dualstack_ipv6=server.host == "::")
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "Unknown host"
    or_else = "" if settings.CONFIG_SOURCE.bind else f", or change server.bind in {settings.CONFIG_PATH}"
    raise SetupError(f"Cannot listen on {server.bind}: {cause}. Free that port, or name another with --bind{or_else}.")


def claim_sqlite_worker() -> int:
    """Two workers starve each other of SQLite's write lock. Returns a descriptor that holds the claim while open."""
    path = connection.settings_dict["NAME"]
    descriptor = os.open(f"{path}.worker", os.O_CREAT | os.O_RDWR, 0o600)
    for _ in _tries_during_handover():
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return descriptor
    raise SetupError(f"A worker is already running on {path}. SQLite takes one; stop it first.")


def prepare_database() -> None:
    with startup_lock():
        migrate()
        _refuse_orphans()
        register(settings.CHANNELS)
        _create_admin()


def register(channels: Iterable[str]) -> None:
    register_channels(channels)
    if BackupStamp.objects.exists():  # also the channels that were added since
        Channel.objects.update(paused=True)


@contextmanager
def startup_lock() -> Iterator[None]:
    """Two services may start on one database at the same moment."""
    if connection.vendor == "sqlite":
        path = Path(connection.settings_dict["NAME"])
        with open(f"{path}.startup", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                path.touch(mode=0o600)
            yield
    else:
        with connection.cursor() as cursor:
            cursor.execute("SET lock_timeout = 0; SET idle_in_transaction_session_timeout = 0")
            cursor.execute(f"SELECT pg_try_advisory_lock({STARTUP_LOCK})")
            if not cursor.fetchone()[0]:
                print("Waiting for another node, which is starting or migrating.", file=sys.stderr)
                cursor.execute(f"SELECT pg_advisory_lock({STARTUP_LOCK})")
            yield  # an error ends the process, and with it the lock
            cursor.execute(f"SELECT pg_advisory_unlock({STARTUP_LOCK})")


def _refuse_damage() -> None:
    try:
        connection.introspection.table_names()
    except DatabaseError as error:
        if getattr(error.__cause__, "sqlite_errorname", "") not in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
            raise
        path = connection.settings_dict["NAME"]
        raise SetupError(f"{path} is damaged, or is not a SQLite database. Restore it from a backup.") from None


def migrate() -> None:
    _refuse_damage()
    executor = MigrationExecutor(connection)
    applied, known = executor.loader.applied_migrations, executor.loader.disk_migrations
    if unknown := [f"{app}.{name}" for app, name in applied if app in OUR_APPS and (app, name) not in known]:
        raise SetupError(f"The database was written by a newer release (it has {unknown[0]}). Upgrade this one.")
    if not executor.migration_plan(executor.loader.graph.leaf_nodes()):
        return
    if applied and connection.vendor == "sqlite":
        copy = settings.HOME / wiping.MIGRATION_COPY.format(f"{timezone.now():%Y%m%dT%H%M%S.%f}")
        copy.touch(mode=0o600)
        with connection.wrap_database_errors:
            copying.copy_sqlite(copy)
    call_command("migrate", verbosity=0, interactive=False)
    with suppress(*OUTAGE):  # a disk without room for it must not keep the service down; the wipe stays owed
        wiping.wipe()


def _refuse_orphans() -> None:
    if advice := orphans.advice():
        raise SetupError(advice)


def _create_admin() -> None:
    if not User.objects.exists():
        file = settings.HOME / home.FIRST_PASSWORD
        home.create(file, f"{secrets.token_urlsafe(18)}\n")
        User.objects.create_superuser("admin", password=file.read_text().strip())
