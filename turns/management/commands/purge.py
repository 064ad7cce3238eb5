import math
from argparse import ArgumentParser
from collections.abc import Callable
from typing import Any

from django.core.management.base import CommandError
from django.db import transaction

from outbox.db import wiping
from outbox.files import expiry
from outbox.management.base import OperatorCommand, with_progress
from turns.operations import retention


class Command(OperatorCommand):
    help = "Erase the text and delete the records that are past retention, as a running worker does by itself."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--dry-run", action="store_true", help="Count them, and change nothing.")

    def handle(self, *args: Any, dry_run: bool, **options: Any) -> None:
        deleted = retention.to_delete().count()
        erased = retention.to_erase().exclude(id__in=retention.to_delete()).count()
        for copy in wiping.migration_copies():
            if not dry_run:
                copy.unlink(missing_ok=True)
            self.stdout.write(f"{'Would delete' if dry_run else 'Deleted'} {copy}, a copy from before an upgrade.")
        if dry_run:
            self.stdout.write(f"Dry run: would delete {deleted} deliveries, and erase the content of {erased}.")
            return
        deleted = _in_batches(retention.delete_some, deleted, "Deleting")
        erased = _in_batches(retention.erase_some, erased, "Erasing")
        while expiry.purge_some():
            pass
        self.stdout.write(f"Deleted {deleted} deliveries, and erased the content of {erased}.")
        transaction.on_commit(_wipe)


def _wipe() -> None:
    if not wiping.wipe():
        raise CommandError(
            "Erased text is still in SQLite's files, because a backup or another program is reading them. "
            "Run this again when it has finished."
        )


def _in_batches(step: Callable[[], int], expected: int, label: str) -> int:
    batches = math.ceil(expected / retention.BATCH_SIZE)
    return sum(step() for _ in with_progress(range(batches), batches, label))
