"""Commands about a channel or an agent that has left the configuration."""

from argparse import ArgumentParser

from django.core.management.base import CommandError

from outbox.base.content import clean
from outbox.management.base import OperatorCommand
from outbox.models import Channel
from turns.models import Turn
from turns.operations import orphans


class OrphanCommand(OperatorCommand):
    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("kind", choices=orphans.KINDS)
        parser.add_argument("name", type=clean, help="The name that has left config.toml.")
        parser.add_argument("--dry-run", action="store_true", help="Say what would change, and change nothing.")

    def require_gone(self, kind: str, name: str) -> None:
        if name in orphans.configured(kind):
            raise CommandError(f"The {kind} {name} is still in config.toml. Remove or rename it there first.")
        if not (Channel.objects.filter(name=name) if kind == "channel" else Turn.objects.filter(agent=name)).exists():
            raise CommandError(f"The database knows no {kind} of that name.")
