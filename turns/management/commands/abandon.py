from typing import Any

from django.conf import settings
from django.core.management.base import CommandError

from outbox.db.isolation import BATCH_SIZE
from outbox.management.base import with_progress
from outbox.operations.bulk import PLACE
from turns.management.orphans import OrphanCommand
from turns.models import DeferredMessage, RemoteCancel
from turns.operations import orphans
from turns.selections import unfinished_turns


class Command(OrphanCommand):
    help = "Cancel the unsettled work of a channel or an agent that has left config.toml."

    def handle(self, *args: Any, kind: str, name: str, dry_run: bool, **options: Any) -> None:
        self.require_gone(kind, name)
        if kind == "channel":
            ids = list(orphans.owed_on(name).values_list("id", flat=True))
            change, what = orphans.abandon_deliveries, f"{len(ids)} deliveries and their turns; nobody is told"
        else:
            turns = unfinished_turns().filter(agent=name)
            if stranded := turns.exclude(channel__name__in=settings.CHANNELS).first():
                raise CommandError(f"Its channel {stranded.channel} is gone too. Rename or abandon that first.")
            ids = list(turns.order_by("conversation", PLACE).values_list("id", flat=True))
            change, what = orphans.abandon_turns, f"{len(ids)} turns; their senders are told"
        if not dry_run:
            starts = range(0, len(ids), BATCH_SIZE)
            for start in with_progress(starts, len(starts), "Abandoning"):
                change(ids[start : start + BATCH_SIZE])
            if kind == "agent":
                RemoteCancel.objects.filter(agent=name).delete()
            else:
                DeferredMessage.objects.filter(channel__name=name).delete()
        self.stdout.write(f"{'Dry run: would cancel' if dry_run else 'Cancelled'} {what}.")
