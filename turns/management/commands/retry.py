from typing import Any

from turns.actions import RETRY
from turns.management.base import TurnsCommand


class Command(TurnsCommand):
    help = "Run interrupted, failed or cancelled turns again. Their side effects may repeat."

    def handle(self, *args: Any, **options: Any) -> None:
        self.act(RETRY, self.turns(options), options)
