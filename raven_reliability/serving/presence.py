"""Proof that a worker of this host is dead.

Each worker locks a file that is named after it, and shares the lock with the keepers of its Python agents. The kernel
frees it only when all of them have ended. A frozen process keeps it, and a missing file proves nothing.
"""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

from django.conf import settings
from django.db import connection

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")

held: dict[str, int] = {}  # this process's descriptors, by holder


def enter(holder: str) -> None:
    with suppress(OSError):  # on a full disk it works all the same, and its leases would lapse in the usual time
        _folder().mkdir(mode=0o700, exist_ok=True)
        draft = _folder() / f".{holder}"  # so that nobody finds it before it is locked
        descriptor = held[holder] = os.open(draft, os.O_CREAT | os.O_WRONLY, 0o600)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        os.write(descriptor, _identity(descriptor))
        draft.rename(_folder() / holder)


def leave(holder: str) -> None:
    if holder in held:
        os.close(held.pop(holder))


def dead() -> list[str]:
    found = []
    for path in _folder().glob("[!.]*"):
        with suppress(OSError), path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            # Every worker of a SQLite file is on this host. Elsewhere, the file may be a copy of a living worker's.
            if connection.vendor == "sqlite" or file.read() == _identity(file.fileno()):
                found.append(path.name)
            else:
                path.unlink()
    return found


def living() -> set[str]:
    return {path.name for path in _folder().glob("[!.]*")} - set(dead())


def forget(holder: str) -> None:
    (_folder() / holder).unlink(missing_ok=True)


def _folder() -> Path:
    return Path(settings.HOME, "workers")


def _identity(descriptor: int) -> bytes:
    """Differs for a copy of the file, and for a clone of the machine."""
    status = os.fstat(descriptor)
    return f"{status.st_dev} {status.st_ino} {BOOT_ID.read_text() if BOOT_ID.exists() else ''}".encode()
