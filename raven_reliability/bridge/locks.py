"""Tell who is running on this data directory, by files that stay locked for as long as their process lives."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

from raven_reliability.config import home


def gateway_file(agent: str) -> Path:
    return home.location() / f"gateway-{agent}.lock"


def show_gateway(agent: str) -> None:
    """For `doctor`, until this process ends."""
    with suppress(OSError):  # the service's data directory may be elsewhere, or another user's
        descriptor = os.open(gateway_file(agent), os.O_CREAT | os.O_RDONLY, 0o644)
        fcntl.flock(descriptor, fcntl.LOCK_SH)


def is_held(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
