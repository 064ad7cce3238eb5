from typing import Any

from outbox.management.base import RowsCommand
from outbox.operations.bulk_deliveries import Redeliver


class Command(RowsCommand):
    help = "Send what is left of failed replies, and of withdrawn ones if asked for. The agent does not run."

    def handle(self, *args: Any, **options: Any) -> None:
        self.act(Redeliver(), self.deliveries(options), options)
