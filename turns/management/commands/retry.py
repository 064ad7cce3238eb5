from typing import Any

from turns.actions import RETRY
from turns.management.base import TurnsCommand
from turns.models import Turn


class Command(TurnsCommand):
    help = "Run interrupted or failed turns again, and cancelled ones if asked for. Their side effects may repeat."

    def handle(self, *args: Any, **options: Any) -> None:
        turns = self.turns(options)
        if not (options["ids"] or options["state"] or options["code"]):  # someone stopped those on purpose
            turns = turns.exclude(state=Turn.State.CANCELLED)
        self.act(RETRY, turns, options)
