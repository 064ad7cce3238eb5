from typing import Any

from turns.management.channels import ChannelsCommand
from turns.operations.bulk_turns import Resume


class Command(ChannelsCommand):
    help = "Let paused channels run and send again."

    def handle(self, *args: Any, **options: Any) -> None:
        self.act(Resume(by_command=True), options)
