"""The address that `serve --bind` was last given, by which `chat`, `work` and the gateway find the service.

It outlasts that `serve`, so that a worker which starts during a restart waits at the right address.
"""

from contextlib import suppress

from raven_reliability.config import home

FILE = "given-bind"


def given() -> str:
    with suppress(OSError, ValueError):
        return (home.location() / FILE).read_text().strip()
    return ""


def note(bind: str) -> None:
    """Call once the port is ours. With no `bind`, config.toml's is in force again."""
    if bind != given():
        with suppress(OSError):  # a full disk must not keep the service down
            (home.location() / FILE).unlink(missing_ok=True)
            if bind:
                home.create(home.location() / FILE, f"{bind}\n")
