from typing import Any

from turns.actions import BROAD_RETRY, RETRY
from turns.management.base import TurnsCommand


class Command(TurnsCommand):
    help = "Run interrupted or failed turns again, and cancelled ones if asked for. Their side effects may repeat."

    def handle(self, *args: Any, **options: Any) -> None:
        named = options["ids"] or options["state"] or options["code"]
        self.act(RETRY if named else BROAD_RETRY, self.turns(options), options)
