from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError

from outbox.operations.bulk_deliveries import Withdraw
from turns.management.base import TurnsCommand
from turns.operations.bulk_turns import Cancel


class Command(TurnsCommand):
    help = "Stop unfinished turns, and tell their senders."

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            "--deliveries", action="store_true", help="Withdraw pending or failed replies instead. Nobody is told."
        )

    def handle(self, *args: Any, **options: Any) -> None:
        if not options["deliveries"]:
            self.act(Cancel(), self.turns(options), options)
        elif options["agent"]:
            raise CommandError("Deliveries cannot be chosen by --agent.")
        else:
            self.act(Withdraw(), self.deliveries(options), options)
