"""The data directory. Whatever is missing is created, and only `replace` overwrites."""

import os
import secrets
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

FIRST_PASSWORD = "initial-admin-password"
FIRST_AGENT = """\
# `raven-reliability init` adds a real agent, and a channel for it.
[agents.assistant]
kind = "echo"

"""
FIRST_CONFIG = """\
# Every key is described in docs/configuration.md. After a change, run `raven-reliability reload`.
# Any secret may be written {{ env = "NAME" }} or {{ file = "PATH" }}.

[server]
bind = "127.0.0.1:8420"

{FIRST_AGENT}# `raven-reliability chat` talks through this channel.
[channels.local]
kind = "pull"
agent = "assistant"
drafts = true
placeholder_after_seconds = 0.5
commands = ["stop", "retry", "status", "resend", "new", "help"]
# To let a running agent take what you type meanwhile: while_busy = "steer"

[clients.local]
token = "{token}"
channels = ["local"]
""".replace("{FIRST_AGENT}", FIRST_AGENT)


def location() -> Path:
    chosen = os.environ.get("RAVEN_RELIABILITY_HOME")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_data_path("raven-reliability")


def prepare(*, with_config: bool) -> None:
    home = location()
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = home.stat()
    if status.st_uid == os.geteuid() and not status.st_mode & stat.S_ISVTX:  # never a shared folder such as /tmp
        home.chmod(0o700)
    create(home / "secret-key", secrets.token_urlsafe(48))
    if with_config:
        create(home / "config.toml", FIRST_CONFIG.format(token=secrets.token_hex(24)))


def create(path: Path, content: str) -> None:
    """Write a private file whole, or not at all, unless it exists."""
    if not path.exists():
        with _draft(path, content) as draft, suppress(FileExistsError):
            os.link(draft, path)


def replace(path: Path, content: str) -> None:
    """Write a private file whole, or leave the old one."""
    with _draft(path, content) as draft:
        os.replace(draft, path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


@contextmanager
def _draft(path: Path, content: str) -> Iterator[str]:
    with tempfile.NamedTemporaryFile("w", dir=path.parent, encoding="utf-8", delete=False) as draft:
        try:
            draft.write(content)
            draft.flush()
            os.fsync(draft.fileno())
            yield draft.name
        finally:
            Path(draft.name).unlink(missing_ok=True)


def secret_key() -> str:
    """Without a data directory, as under a linter, nothing signed needs to outlive the process."""
    path = location() / "secret-key"
    return path.read_text().strip() if path.exists() else secrets.token_urlsafe(48)
