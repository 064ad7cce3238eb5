from typing import Any

from turns.actions import Resume
from turns.management.channels import ChannelsCommand


class Command(ChannelsCommand):
    help = "Let paused channels run and send again."

    def handle(self, *args: Any, **options: Any) -> None:
        self.act(Resume(), options)
