from argparse import ArgumentParser
from datetime import datetime
from typing import Any

from django.conf import settings
from django.core.management.base import CommandError
from django.db.models import Q, QuerySet

from outbox.base.content import clean
from outbox.db import clock
from outbox.db.isolation import BATCH_SIZE
from outbox.management.base import OperatorCommand, public_id, with_progress
from outbox.models import Attempt
from outbox.sending.expiry import expired_attempts
from outbox.sending.outcomes import lapse_attempts
from turns.models import BackupStamp, Lease, Turn
from turns.operations import orphans
from turns.recovery import restoring
from turns.recovery.verdicts import expired_leases, inspect, recover


class Command(OperatorCommand):
    help = "Inspect each expired claim and act on its verdict, as a running worker does by itself."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("ids", nargs="*", type=public_id, metavar="ID", help="Of turns. By default, all.")
        parser.add_argument("--channel", type=clean)
        parser.add_argument("--restored", action="store_true", help="Make a restored backup safe, and resume it.")
        parser.add_argument("--dry-run", action="store_true", help="Print the verdicts, and change nothing.")

    def handle(self, *args: Any, ids: list[str], channel: str | None, dry_run: bool, **options: Any) -> None:
        if options["restored"]:
            if ids or channel:
                raise CommandError("--restored is about the whole database, so it takes no ids or --channel.")
            return self._restored(dry_run)
        if BackupStamp.objects.exists():
            raise CommandError("This database is a restored backup. Run `raven-reliability recover --restored`.")
        if channel and channel not in settings.CHANNELS:
            raise CommandError("--channel: there is no channel of that name.")
        if missing := set(ids) - set(Turn.objects.filter(id__in=ids).values_list("id", flat=True)):
            raise CommandError(f"Nothing was changed: no turn matches {min(missing)}.")
        now, channels = clock.now(), [name for name in settings.CHANNELS if channel in (None, name)]
        leases = expired_leases(now).filter(agent__in=settings.AGENTS, turn__channel__name__in=channels)
        attempts = expired_attempts(now).filter(message__channel__name__in=channels)
        count = self._leases(leases.filter(Q(turn__in=ids) if ids else Q()), now, dry_run)
        count += self._attempts(attempts.filter(Q(message__delivery__turn_id__in=ids) if ids else Q()), dry_run)
        self.stdout.write(f"Dry run: {count} expired." if dry_run else f"Recovered {count}.")

    def _restored(self, dry_run: bool) -> None:
        if advice := orphans.advice():
            raise CommandError(advice)
        if not dry_run:
            restoring.begin()
        turns, messages = restoring.uncertain_turns().count(), restoring.uncertain_messages().count()
        if dry_run:
            self.stdout.write(f"Dry run: {turns} turns would be parked, and {messages} messages count as maybe sent.")
            return
        batches = restoring.uncertain_deliveries()
        for ids in with_progress(batches, len(batches), "Recovering"):
            restoring.assume_done(ids)
        restoring.finish()
        self.stdout.write(f"Parked {turns} turns as interrupted; {messages} messages count as maybe sent.")

    def _leases(self, expired: QuerySet[Lease], now: datetime, dry_run: bool) -> int:
        if dry_run:
            verdicts = [(lease, inspect(lease.turn, now)) for lease in expired.select_related("turn")]
        else:
            verdicts = [verdict for ids in _batches(expired) for verdict in recover(ids)]
        for lease, verdict in verdicts:
            self.stdout.write(f"turn {lease.turn_id}  lease {lease.id}  agent {lease.agent}: {verdict}")
        return len(verdicts)

    def _attempts(self, expired: QuerySet[Attempt], dry_run: bool) -> int:
        attempts = list(expired) if dry_run else [one for ids in _batches(expired) for one in lapse_attempts(ids)]
        for attempt in attempts:
            verdict = "unknown" if attempt.started_at else "unsent"
            self.stdout.write(f"message {attempt.message_id}  attempt {attempt.id}: {verdict}")
        return len(attempts)


def _batches(rows: QuerySet[Any]) -> list[list[str]]:
    ids = list(rows.values_list("id", flat=True))
    return [ids[start : start + BATCH_SIZE] for start in range(0, len(ids), BATCH_SIZE)]
