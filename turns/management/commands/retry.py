from typing import Any

from turns.management.base import TurnsCommand
from turns.operations.bulk_turns import Retry


class Command(TurnsCommand):
    help = "Run interrupted or failed turns again, and cancelled ones if asked for. Their side effects may repeat."

    def handle(self, *args: Any, **options: Any) -> None:
        self.act(Retry(), self.turns(options), options)
