import time
from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError

from outbox.db import clock
from outbox.models import Attempt
from outbox.operations.bulk_deliveries import Pause
from turns.lifecycle.leases import open_leases
from turns.management.channels import ChannelsCommand
from turns.monitoring.concerns import expiry_warnings
from turns.recovery.heartbeats import Role, is_alive

LOOK_SECONDS = 0.25
# A claim that read the channel just before the pause may commit just after it.
QUIET_LOOKS = 3


class Command(ChannelsCommand):
    help = "Stop starting turns and sending on some channels. They go on accepting."

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--wait", action="store_true", help="Return once no run or send is under way.")
        parser.add_argument("--timeout", type=float, default=float("inf"), metavar="SECONDS", help="Then exit with 1.")

    def handle(self, *args: Any, **options: Any) -> None:
        names = self.act(Pause(by_command=True), options)
        for warning in expiry_warnings(names):
            self.stderr.write(warning.replace("`", ""), self.style.WARNING)
        if options["wait"] and not options["dry_run"]:
            self._wait(names, time.monotonic() + options["timeout"])

    def _wait(self, names: list[str], until: float) -> None:
        quiet, said = 0, ""
        while quiet < QUIET_LOOKS:
            time.sleep(LOOK_SECONDS)
            now = clock.now()
            # With no worker to recover them, lapsed claims would be waited for for ever.
            counts = {"expires_at__isnull": False} if is_alive(Role.WORKER, now) else {"expires_at__gt": now}
            runs = open_leases().filter(turn__channel__name__in=names, **counts).count()
            sends = Attempt.objects.filter(message__channel__name__in=names, **counts).count()
            quiet, line = 0 if runs or sends else quiet + 1, f"Under way: {runs} running, {sends} sending."
            if not quiet and time.monotonic() > until:
                raise CommandError(f"Out of time, and still paused. {line}")
            if not quiet and line != said:
                self.stdout.write(said := line)
                self.stdout.flush()
        self.stdout.write("Nothing is under way.")
