import os
import sqlite3
import tempfile
from argparse import ArgumentParser
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management.base import CommandError
from django.db import connection, connections, transaction
from django.db.migrations.recorder import MigrationRecorder
from rich.console import Console

from outbox.db import clock, sql
from outbox.management.base import OperatorCommand
from raven_reliability.databases import copying


class Command(OperatorCommand):
    help = "Copy the database to a new SQLite file, while the service runs. The copy is stamped, so it starts paused."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", nargs="?", type=Path, help="By default, backup-TIME.sqlite3 in the data directory.")

    def handle(self, *args: Any, file: Path | None, **options: Any) -> None:
        now = clock.now()
        file = file or settings.HOME / f"backup-{now:%Y%m%dT%H%M%S}.sqlite3"
        try:
            if os.path.lexists(file):
                raise FileExistsError
            # Rename it only once it is complete and stamped. A service started on an unstamped copy would not pause.
            with tempfile.TemporaryDirectory(prefix=".unfinished-backup-", dir=file.parent) as folder:
                draft = Path(folder) / "draft"
                draft.touch(mode=0o600)
                (_copy_sqlite if connection.vendor == "sqlite" else _copy_postgresql)(draft)
                _stamp(draft, now)
                _publish(draft, file)
        except FileExistsError:
            raise CommandError(f"{file} exists, and a backup overwrites nothing.") from None
        except (OSError, sqlite3.Error) as error:
            raise CommandError(f"Cannot write {file}: {getattr(error, 'strerror', error)}.") from None
        self.stdout.write(f"Wrote {file}. It holds people's messages; keep it private.")


def _copy_sqlite(draft: Path) -> None:
    with Console(stderr=True).status("Copying"):
        copying.copy_sqlite(draft)


def _copy_postgresql(draft: Path) -> None:
    models: list[Any] = [*copying.tables(), MigrationRecorder.Migration]
    with copying.opened(draft, "rw") as target, transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        cursor.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        with target.schema_editor(atomic=False) as editor:
            for model in models:
                if not model._meta.auto_created:  # those come with their owner
                    editor.create_model(model)
        target.cursor().execute("BEGIN")
        copying.copy_rows(connections["default"], target, models)
        target.cursor().execute("COMMIT")


def _stamp(draft: Path, now: datetime) -> None:
    with closing(sqlite3.connect(draft)) as copy:
        copy.execute("PRAGMA journal_mode = DELETE")  # one file, which can be read from a read-only disk
        with copy:
            copy.execute(
                "INSERT INTO turns_backupstamp (taken_at, paused_before)"
                " SELECT ?, (SELECT json_group_array(id) FROM outbox_channel WHERE paused)"
                " WHERE NOT EXISTS (SELECT 1 FROM turns_backupstamp)",
                [sql.sqlite_value(now)],
            )
            copy.execute("UPDATE outbox_channel SET paused = TRUE, listener = '', listener_expires_at = NULL")
            copy.execute("DELETE FROM turns_heartbeat")


def _publish(draft: Path, file: Path) -> None:
    file.touch(mode=0o600, exist_ok=False)  # takes the name, also on a disk that has no hard links
    draft.replace(file)
    folder = os.open(file.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
