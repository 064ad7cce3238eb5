from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError

from outbox.base.content import clean
from outbox.base.errors import Refused
from turns.management.orphans import OrphanCommand
from turns.operations import orphans
from turns.recovery.heartbeats import is_beating, latest_beat


class Command(OrphanCommand):
    help = "Give a channel's or an agent's work and history the name that it now has in config.toml."

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("new", type=clean, help="Its name now.")

    def handle(self, *args: Any, kind: str, name: str, new: str, dry_run: bool, **options: Any) -> None:
        self.require_gone(kind, name)
        if not dry_run and is_beating(latest_beat):
            raise CommandError("Stop the service first: it may still know the old name.")
        try:
            (orphans.check_rename if dry_run else orphans.rename)(kind, name, new)
        except Refused as refusal:
            raise CommandError(f"Nothing was changed: {refusal}.") from None
        self.stdout.write(f"{'Dry run: would rename' if dry_run else 'Renamed'} the {kind} {name} to {new}.")
