import os
import resource
import signal
import time
from argparse import ArgumentParser, ArgumentTypeError
from contextlib import closing, suppress
from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand
from django.db import connection

from raven_reliability.config import binding, loading
from raven_reliability.config.schema import Server
from raven_reliability.serving import startup
from raven_reliability.serving.control import Control
from raven_reliability.serving.halves import Halves, web_half, workers_half
from raven_reliability.serving.reloading import Reloads
from raven_reliability.serving.service import Service

TEND_SECONDS = 0.1


class Command(BaseCommand):
    help = "Create whatever is missing, migrate, and run the API and the workers until SIGTERM. SIGHUP reloads."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--only", choices=["web", "workers"], help="Run one half of the service.")
        parser.add_argument("--bind", type=_address, metavar="HOST:PORT", help="Listen here, not on server.bind.")

    def handle(self, *args: Any, only: str | None, bind: str | None, **options: Any) -> None:
        if bind:
            settings.CONFIG_SOURCE.bind = bind
            settings.CONFIG = loading.load(settings.CONFIG_PATH, settings.CONFIG_SOURCE)
        self.stopping, self.had_terminal = False, os.isatty(1)
        with Control(settings.HOME) as control:
            self.reloads = Reloads(control, self._say)
            if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # respect nohup
                signal.signal(signal.SIGHUP, self._hang_up)
            halves = _prepare(web=only != "workers", workers=only != "web")
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, self._request_stop)
            with closing(Service(settings.CONFIG_SOURCE, settings.CONFIG, halves)) as service:
                self._supervise(service, "web" in halves)
                self.reloads.give_up()
                self._say(f"Stopping. Work under way has {service.current.config.server.drain_seconds:g} s to finish.")
                service.stop()

    def _hang_up(self, number: int, frame: object) -> None:
        if self.had_terminal and not os.isatty(1):  # it was closed
            self.stopping = True
        else:
            self.reloads.is_wanted = True

    def _request_stop(self, number: int, frame: object) -> None:
        if self.stopping and number == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C is as safe as any crash
        self.stopping = True

    def _supervise(self, service: Service, web: bool) -> None:
        announced = False
        while not self.stopping:
            service.tend()
            if not announced and service.current.is_up:
                self._say(_welcome() if web else "The workers are running.")
                announced = True
            self.reloads.tend(service)
            time.sleep(TEND_SECONDS)

    def _say(self, text: str) -> None:
        with suppress(OSError):  # the terminal may be gone
            self.stdout.write(text)
            self.stdout.flush()


def _address(written: str) -> str:
    try:
        return Server.is_host_and_port(written)
    except ValueError as error:
        raise ArgumentTypeError(error) from None


def _prepare(*, web: bool, workers: bool) -> Halves:
    startup.check_config()
    if web:
        startup.check_port()
    claim = (startup.claim_sqlite_worker(),) if workers and connection.vendor == "sqlite" else ()
    startup.prepare_database()
    connection.close()
    _allow_many_connections()
    halves = workers_half(claim) if workers else {}
    if web:
        halves |= web_half(startup.listen())
        binding.note(settings.CONFIG_SOURCE.bind)
    return halves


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
