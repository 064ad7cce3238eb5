import os
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from django.core.management import call_command
from django.core.management.base import BaseCommand, CommandError
from django.core.management.color import no_style
from django.db import DatabaseError, connection, connections, transaction
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder

from outbox.db.outages import OUTAGE
from outbox.management.base import OperatorCommand
from outbox.models import DeliveryRecord
from raven_reliability.databases import copying
from raven_reliability.databases.copying import Database
from raven_reliability.serving import startup
from turns.models import BackupStamp, Heartbeat, Turn
from turns.recovery.heartbeats import is_beating, latest_beat


class Command(BaseCommand):
    help = "Load a backup, or the db.sqlite3 of a stopped service, into an empty database of either kind."
    requires_system_checks = []
    suppressed_base_arguments = OperatorCommand.suppressed_base_arguments

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path)
        parser.add_argument("--dry-run", action="store_true", help="Check both ends, and load nothing.")

    def handle(self, *args: Any, file: Path, dry_run: bool, **options: Any) -> None:
        if not (os.access(file, os.R_OK) and file.is_file()):
            raise CommandError(f"{file} is not a file that this user can read.")
        if connection.vendor == "sqlite" and file.resolve() == Path(connection.settings_dict["NAME"]).resolve():
            raise CommandError(f"{file} is the database in use. To move it to PostgreSQL, set DATABASE_URL.")
        with copying.opened(file, "ro") as source, startup.startup_lock(), ExitStack() as stack:
            is_older = _check_source(source, file)
            _check_target()
            source.cursor().execute("BEGIN")
            turns, stamped = copying.count(source, Turn), copying.count(source, BackupStamp)
            rows = stack.enter_context(_migrated(source, file)) if is_older else source
            if not dry_run:
                startup.migrate()
                _load(rows)
        step = "Every channel is paused until you run `raven-reliability recover --restored`."
        if not stamped:
            step = "Work goes on at the next start. If the service ran on after this file was copied, first run"
            step += " `raven-reliability recover --restored`."
        self.stdout.write(f"Dry run: would load {turns} turns." if dry_run else f"Loaded {turns} turns. {step}")


def _check_source(source: Database, file: Path) -> bool:
    """Returns whether it is from an older release."""
    try:
        whole = source.cursor().execute("PRAGMA quick_check").fetchall() == [("ok",)]
        applied = set(map(tuple, copying.read(source, MigrationRecorder.Migration.objects.values_list("app", "name"))))
    except DatabaseError:
        whole, applied = False, set()
    if not (whole and any(app in startup.OUR_APPS for app, _ in applied)):
        raise CommandError(f"{file} is unreadable or damaged, or is not a database of raven-reliability.")
    known = set(MigrationLoader(None).disk_migrations)
    if any(app in startup.OUR_APPS for app, _ in applied - known):
        raise CommandError(f"{file} was written by a newer release. Upgrade this one.")
    beats = Heartbeat.objects.values_list("seen_at")
    if is_beating(lambda: max((seen_at for (seen_at,) in copying.read(source, beats)), default=None)):
        raise CommandError(f"A service is running on {file}. Stop it first.")
    return bool(known - applied)


@contextmanager
def _migrated(source: Database, file: Path) -> Iterator[Database]:
    """A copy, brought up to date by the migrations that an upgrade runs. The file stays as it is."""
    with ExitStack() as stack:
        try:
            copy = stack.enter_context(copying.scratch_copy(source))
            with copying.as_default(copy):
                call_command("migrate", verbosity=0, interactive=False)
        except OUTAGE:
            raise CommandError(f"Cannot migrate a copy of {file}. Set TMPDIR to a folder with room for two.") from None
        yield copy


def _check_target() -> None:
    if DeliveryRecord._meta.db_table not in connection.introspection.table_names():
        return
    if is_beating(latest_beat):
        raise CommandError("A service is running on this database. Stop it first.")
    if DeliveryRecord.objects.exists():
        raise CommandError("This database holds turns or deliveries. Restore into an empty one.")


@transaction.atomic
def _load(source: Database) -> None:
    """One commit, so that a restore which is cut short leaves the database empty."""
    models = copying.tables()
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":  # or psycopg remembers inserts, each with its chunk of a file
            connection.connection.prepare_threshold = None
        for model in models:  # the permissions and the first user, which the file has under ids of its own
            cursor.execute(f'DELETE FROM "{model._meta.db_table}"')
        copying.copy_rows(source, connections["default"], models)
        for statement in connection.ops.sequence_reset_sql(no_style(), models):
            cursor.execute(statement)
