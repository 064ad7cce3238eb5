import resource
import signal
import sys
import tempfile
import time
from argparse import ArgumentParser
from contextlib import suppress
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand
from django.db import connection

from raven_reliability.serving import startup
from raven_reliability.serving.supervisor import Child

PYTHON = [sys.executable, "-P", "-m"]
TEND_SECONDS = 0.1
HAND_OVER_SECONDS = 8  # for a worker's last commit, after its drain
LAST_REQUESTS_SECONDS = 2


class Command(BaseCommand):
    help = "Create whatever is missing, migrate, and run the API and the workers until SIGTERM."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--only", choices=["web", "workers"], help="Run one half of the service.")

    def handle(self, *args: Any, only: str | None, **options: Any) -> None:
        web, workers = only != "workers", only != "web"
        config = settings.CONFIG_SOURCE.encode()
        startup.check_config()
        if web:
            startup.check_port()
        claim = (startup.claim_sqlite_worker(),) if workers and connection.vendor == "sqlite" else ()
        startup.prepare_database()
        _allow_many_connections()

        self.stopping = False
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:  # respect nohup
                signal.signal(number, self._request_stop)
        with tempfile.TemporaryDirectory(prefix="raven-reliability-") as folder:
            # In the order of stopping: the API goes on accepting while the workers drain.
            children: dict[Child, float] = {}
            if workers:
                command = [*PYTHON, "raven_reliability.worker"]
                cluster = Child("workers", command, Path(folder), config, claim)
                children[cluster] = settings.CONFIG.server.drain_seconds + HAND_OVER_SECONDS
            if web:
                children[Child("web", [*PYTHON, "raven_reliability.web"], Path(folder), config)] = LAST_REQUESTS_SECONDS
            self._supervise(list(children), web)
            for child, seconds in children.items():
                child.stop(seconds)

    def _request_stop(self, number: int, frame: object) -> None:
        if self.stopping and number == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C is as safe as any crash
        self.stopping = True

    def _supervise(self, children: list[Child], web: bool) -> None:
        announced, tended_at = False, time.monotonic()
        while not self.stopping:
            for child in children:
                if time.monotonic() - tended_at > 5:
                    child.reset_stall_timers()
                child.tend()
            tended_at = time.monotonic()
            if not announced and all(child.is_up for child in children):
                connection.close()
                self._say(_welcome() if web else "The workers are running.")
                announced = True
            time.sleep(TEND_SECONDS)
        self._say(f"Stopping. Work under way has {settings.CONFIG.server.drain_seconds:g} s to finish.")

    def _say(self, text: str) -> None:
        with suppress(OSError):  # the terminal may be gone
            self.stdout.write(text)
            self.stdout.flush()


def _allow_many_connections() -> None:
    """Each slow run and each long poll holds a socket, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))


def _welcome() -> str:
    server, password = settings.CONFIG.server, settings.HOME / "initial-admin-password"
    url = (server.public_url or server.local_url).rstrip("/")
    login = f"  (user admin; the first password is in {password})" if password.exists() else ""
    step = f"raven-reliability {'chat' if 'local' in settings.CHANNELS else 'doctor'}"
    step = step if settings.CHANNELS else "add a channel to the configuration, which has none"
    return (
        f"raven-reliability is running.\n"
        f"  Admin          {url}/admin/{login}\n"
        f"  API docs       {url}/api/v1/docs\n"
        f"  Configuration  {settings.CONFIG_PATH}\n"
        f"  Try next       {step}"
    )
