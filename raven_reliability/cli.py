"""The `raven-reliability` command."""

import os
import sys
from importlib import import_module, metadata

from raven_reliability import logs
from raven_reliability.config import home
from raven_reliability.errors import SetupError

# They open no database of the user's, so they run without Django and its settings.
STANDALONE = ("drill", "init", "login", "reload", "work")

USAGE = """\
Usage: raven-reliability COMMAND [--help]

  init       Set up an agent and a channel, by questions.
  serve      Run the service. The first start creates its configuration.
  reload     Take up a changed configuration, and interrupt nothing.
  chat       Talk to the running service.
  drill      Prove the promise on a scratch service, by killing it.
  doctor     Check the configuration, the database, the agents and the channels.
  login      Log a Weixin channel in, by a QR code.
  work       Run a command-line agent as a pull worker.

  status     Show who is waiting, and what needs a person.
  retry      Run the agent again.
  redeliver  Send a reply again.
  cancel     Stop turns, or withdraw replies.
  recover    Inspect expired claims now, or make a restored backup safe.
  pause      Stop running and sending on a channel. It keeps accepting.
  resume     Undo pause.

  backup     Copy the database, while it runs.
  restore    Load a backup, or move from SQLite to PostgreSQL.
  purge      Erase what is past retention now.
  rename     Give a channel's or an agent's work its new name.
  abandon    Give up the work of a channel or an agent that is gone.

Data lives in {home} (set RAVEN_RELIABILITY_HOME to change that).
Django's own commands, such as changepassword, work too.\
"""


def main() -> None:
    arguments = sys.argv[1:]
    if arguments in ([], ["help"], ["-h"], ["--help"]):
        print(USAGE.format(home=home.location()))
        return
    if arguments[0] in ("--version", "version"):
        print(f"raven-reliability {metadata.version('raven-reliability')}")
        return
    try:
        if arguments[0] in STANDALONE:
            sys.exit(import_module(f"raven_reliability.{arguments[0]}.command").main(arguments[1:]))
        _run_with_django(arguments)
    except SetupError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


def _run_with_django(arguments: list[str]) -> None:
    from django.core.management import execute_from_command_line

    from outbox.db.outages import OUTAGE
    from raven_reliability.databases.postgresql import cause_of

    os.environ["DJANGO_SETTINGS_MODULE"] = "raven_reliability.settings"
    try:
        home.prepare(with_config=arguments[0] == "serve" and not {"-h", "--help"} & set(arguments))
    except OSError as error:
        raise SetupError(f"Cannot use {home.location()}: {error.strerror}. Set RAVEN_RELIABILITY_HOME.") from None
    logs.catch_the_uncaught()
    try:
        execute_from_command_line(["raven-reliability", *arguments])
    except OUTAGE as error:
        if os.environ.get("DATABASE_URL"):
            raise SetupError(f"Cannot use the database that DATABASE_URL names: {cause_of(error)}.") from None
        raise SetupError("Cannot use the SQLite database: it is locked, full or unreadable.") from None
