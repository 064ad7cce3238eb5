"""Commands that choose channels."""

from argparse import ArgumentParser
from typing import Any

from django.conf import settings
from django.core.management.base import CommandError

from outbox.management.base import OperatorCommand
from outbox.messages.conversations import register_channels
from outbox.models import Channel
from outbox.operations.bulk import Action


class ChannelsCommand(OperatorCommand):
    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("channels", nargs="*", metavar="CHANNEL", help="By default, all.")
        parser.add_argument("--channel", action="append", default=[], dest="also", metavar="CHANNEL")
        parser.add_argument("--dry-run", action="store_true", help="List the channels, and change nothing.")

    def act(self, action: Action, options: dict[str, Any]) -> list[str]:
        """Returns the names chosen. One that is already as asked is no error, so that scripts can repeat."""
        names = options["channels"] + options["also"] or list(settings.CHANNELS)
        if not set(names) <= set(settings.CHANNELS):
            raise CommandError(f"The channels are: {', '.join(settings.CHANNELS)}.")
        register_channels(names)
        targets = action.targets(Channel.objects.filter(name__in=names))
        if options["dry_run"]:
            self.stdout.write(f"Dry run: would change {', '.join(target.key for target in targets) or 'nothing'}.")
            return names
        for name, refusal in (result for commit in action.apply(targets) for result in commit.items()):
            if not refusal:
                self.stdout.write(f"{action.done} {name}.")
            elif Channel.objects.filter(action.fits, name=name).exists():
                raise CommandError(f"{name}: {refusal}.")
        if not targets:
            self.stdout.write("Nothing to change.")
        return names
