"""Get this host's service ready for the gateway: configured, running, and on that configuration."""

import fcntl
import os
import re
import signal
import socket
import subprocess
import sys
import time
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit

from raven_reliability.bridge import configuring
from raven_reliability.bridge.locks import is_held
from raven_reliability.config import editing, home
from raven_reliability.errors import SetupError
from raven_reliability.serving import control
from raven_reliability.work.environment import TOKEN, URL, Setup

LOG = "service.log"
PID = "service.pid"  # locked by the `serve` that we started, so that its number is never taken for another's
RELOAD_OWED = "reload-owed"  # in case we are killed between changing config.toml and reloading
UNIT_FOLDERS = ("~/.config/systemd/user", "/etc/systemd/system")
SERVES = re.compile(rb"^ExecStart=.*raven[-_]reliability\S* +serve\b", re.MULTILINE)


def prepare(agent: str, max_lengths: Mapping[str, int], *, may_start: bool) -> None:
    if _is_elsewhere(agent):
        return
    folder = home.location()
    try:
        if not os.path.lexists(folder / "config.toml"):
            home.prepare(with_config=True)
        with editing.one_at_a_time(folder):
            _configure(folder, agent, max_lengths)
            if folder.stat().st_uid == os.geteuid():
                _bring_up(folder, may_start)
            elif (folder / RELOAD_OWED).exists():
                _reload(folder)
    except OSError as error:
        raise SetupError(f"Cannot use {folder}: {error.strerror}. Set RAVEN_RELIABILITY_HOME, or {URL}.") from None


def stop() -> None:
    path = home.location() / PID
    if not is_held(path):
        raise SetupError(f"No service that the gateway started is running on {path.parent}.")
    with suppress(ProcessLookupError):
        os.kill(int(path.read_text()), signal.SIGTERM)
    while is_held(path):
        time.sleep(0.1)
    _say("The service has stopped.")


def _is_elsewhere(agent: str) -> bool:
    """A token that comes with no client here is for a service with another data directory, such as a system's."""
    if os.environ.get(URL):
        return True
    path = Setup().path  # which refuses a file that cannot be read
    config = tomllib.loads(path.read_text("utf-8-sig")) if os.path.lexists(path) else {}
    return bool(os.environ.get(TOKEN)) and not configuring.client_of(agent, config)


def _configure(folder: Path, agent: str, max_lengths: Mapping[str, int]) -> None:
    """A set-up that cannot be changed may work as it is. The check of the token's grants decides that."""
    path = folder / "config.toml"
    try:
        text, added = configuring.completed(editing.read(path), agent, max_lengths)
        tomllib.loads(text)
    except (ValueError, TypeError, AttributeError):
        return _say(f"Cannot add to {path} as it is written. Compare it with the lines of --print-config.")
    if not added:
        return
    owed = folder / RELOAD_OWED
    was_owed = owed.exists()
    try:
        owed.touch()
        editing.replace(path, text)
    except OSError as error:
        _say(f"Cannot write {path} ({error.strerror}). It lacks {', '.join(added)}; --print-config has the lines.")
        if not was_owed and owed.exists():
            owed.unlink()
    else:
        _say(f"Added to {path}: {', '.join(added)}.")


def _bring_up(folder: Path, may_start: bool) -> None:
    obstacle = _why_not_start(folder) if may_start else "--no-start was given"
    if not obstacle and is_held(folder / PID) and _installed_at() > (folder / PID).stat().st_mtime:
        _say("raven-reliability has been installed anew, so the service is restarted.")
        stop()
    if _is_running(folder):
        if (folder / RELOAD_OWED).exists():
            _reload(folder)
        if is_held(folder / PID):
            _say(f"The service is running. Its log is {folder / LOG}.")
    elif obstacle:
        _say(f"Waiting for the service. It is not started from here, since {obstacle}.")
    else:
        _start(folder)


def _why_not_start(folder: Path) -> str | None:
    """We would take the port from the real service, and might run without its database or its secrets."""
    if not (served_at := _served_at(folder)):
        return None
    # A worker writes to its database every second. One that was moved to PostgreSQL may have left its old file here.
    if _latest(folder.glob("db.sqlite3*")) < served_at - 60 and not os.environ.get("DATABASE_URL"):
        return "it last ran without this db.sqlite3, and DATABASE_URL is not set"
    for units in UNIT_FOLDERS:
        for unit in Path(units).expanduser().glob("*.wants/*.service"):
            with suppress(OSError):
                if SERVES.search(unit.read_bytes()):
                    return f"systemd runs it as {unit.name}"
    return None


def _served_at(folder: Path) -> float:
    """When a service last started on this data directory, or 0."""
    return _latest([folder / "workers", folder / "initial-admin-password"])


def _latest(paths: Iterable[Path]) -> float:
    times = [0.0]
    for path in paths:
        with suppress(FileNotFoundError):
            times.append(path.stat().st_mtime)
    return max(times)


def _installed_at() -> float:
    (record,) = (file for file in metadata.files("raven-reliability") or () if file.name == "RECORD")
    return os.stat(str(record.locate())).st_mtime


def _is_running(folder: Path) -> bool:
    """One that is still migrating holds its lock, and one of an older release has only its port."""
    locks = [folder / PID, *(folder / control.FOLDER).glob("*.lock")]
    return any(map(is_held, locks)) or (bool(_served_at(folder)) and _listens())


def _listens() -> bool:
    url = urlsplit(Setup().url)
    with suppress(OSError, ValueError), socket.create_connection((url.hostname, url.port or 80), timeout=2):
        return True
    return False


def _reload(folder: Path) -> None:
    _say("Reloading the service.")
    refusals: list[str | None] = []
    with suppress(OSError):
        refusals = list(control.ask_each(folder))
    if refusals and not any(refusals):
        (folder / RELOAD_OWED).unlink()
    else:
        _say("\n".join(filter(None, refusals)) or "It cannot be reloaded from here; restart it.")


def _start(folder: Path) -> None:
    """It gets a session of its own, and the shell leaves it an orphan, so that nothing that ends us ends it."""
    command = ["/bin/sh", "-c", '"$@" >&2 & echo $!', "sh", sys.executable, "-P", "-m", "raven_reliability", "serve"]
    (folder / LOG).touch(0o600)
    with (folder / PID).open("w") as pid, (folder / LOG).open("ab") as log:
        fcntl.flock(pid, fcntl.LOCK_EX)
        begins_at = log.tell()
        subprocess.run(command, stdout=pid, stderr=log, pass_fds=[pid.fileno()], start_new_session=True, check=True)
    _say(f"Starting the service. It stays when the gateway stops, and its log is {folder / LOG}.")
    with (folder / LOG).open(errors="replace") as lines:
        lines.seek(begins_at)
        said = ""
        while "raven-reliability is running." not in said:
            is_alive = is_held(folder / PID)
            said += lines.read()
            if not is_alive:
                raise SetupError(f"The service did not start:\n{said.strip()[-2000:]}")
            time.sleep(0.1)
    (folder / RELOAD_OWED).unlink(missing_ok=True)


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
