"""The `raven-reliability` command."""

import os
import sys

from raven_reliability import home, logs
from raven_reliability.errors import SetupError

USAGE = """\
Usage: raven-reliability COMMAND [--help]

  serve      Run the service. The first start creates its configuration.
  chat       Talk to the running service.

Data lives in {home} (set RAVEN_RELIABILITY_HOME to change that).
Django's own commands, such as changepassword, work too.\
"""


def main() -> None:
    arguments = sys.argv[1:]
    if arguments in ([], ["help"], ["-h"], ["--help"]):
        print(USAGE.format(home=home.location()))
        return
    try:
        _run_with_django(arguments)
    except SetupError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


def _run_with_django(arguments: list[str]) -> None:
    from django.core.management import execute_from_command_line

    from outbox.errors import OUTAGE

    os.environ["DJANGO_SETTINGS_MODULE"] = "raven_reliability.settings"
    try:
        home.prepare(with_config=arguments[0] == "serve" and not {"-h", "--help"} & set(arguments))
    except OSError as error:
        raise SetupError(f"Cannot use {home.location()}: {error.strerror}. Set RAVEN_RELIABILITY_HOME.") from None
    logs.catch_the_uncaught()
    try:
        execute_from_command_line(["raven-reliability", *arguments])
    except OUTAGE:
        where = "the database that DATABASE_URL names" if os.environ.get("DATABASE_URL") else "the SQLite database"
        raise SetupError(f"Cannot use {where}: it is unreachable, locked or full, or refuses our login.") from None
