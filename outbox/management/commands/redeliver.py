from typing import Any

from outbox.actions import Redeliver
from outbox.management.base import RowsCommand


class Command(RowsCommand):
    help = "Send what is left of failed replies, and of withdrawn ones if asked for. The agent does not run."

    def handle(self, *args: Any, **options: Any) -> None:
        self.act(Redeliver(), self.deliveries(options), options)
