from typing import Any

from outbox.actions import REDELIVER
from outbox.management.base import RowsCommand


class Command(RowsCommand):
    help = "Send failed or cancelled replies again. The agent does not run, and no chunk that was sent is repeated."

    def handle(self, *args: Any, **options: Any) -> None:
        self.act(REDELIVER, self.deliveries(options), options)
