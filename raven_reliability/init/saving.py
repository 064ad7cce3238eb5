"""Write what was agreed, all at once. config.toml comes last, so it never names a file that is not there."""

import os
import secrets
import signal
from collections.abc import Container, Iterator
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from raven_reliability.config import editing, home, loading
from raven_reliability.config.loading import Source
from raven_reliability.config.tables import Tables
from raven_reliability.errors import SetupError
from raven_reliability.init.console import on_ctrl_c

SECRETS = "secrets"


class Hidden(str):
    """A value that goes in a file of its own."""


def unused(taken: Container[str], *wanted: str) -> str:
    def names() -> Iterator[str]:
        yield from wanted
        yield from (f"{wanted[-1][:60]}-{number}" for number in count(2))

    return next(name for name in names() if name not in taken)


def refuse_unwritable(path: Path) -> None:
    """Before the first question, so that no answer is wasted."""
    folder = next(one for one in path.parents if os.path.exists(one))
    if folder == path.parent and folder.stat().st_uid != os.geteuid():
        raise SetupError(f"{folder} is another user's, who could not read the secrets. Run this as that user.")
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise SetupError(f"Cannot use {path.parent}. Set RAVEN_RELIABILITY_HOME.")
    if path.exists():
        editing.refuse_read_only(path)


def save(path: Path, tables: Tables, agent: str) -> list[str]:
    """Returns a line for each table. A first file also lets `chat` talk to `agent`."""
    with on_ctrl_c(signal.SIG_IGN):
        home.prepare(with_config=False)
        with editing.one_at_a_time(path.parent), ExitStack() as undo:
            is_first = not os.path.lexists(path)
            before = None if is_first else loading.load(path)
            text = _first_text(agent) if is_first else editing.read(path)
            if taken := [f"[{group}.{name}]" for group, name in tables if name in getattr(before, group, ())]:
                raise SetupError(f"{path} got {taken[0]} meanwhile. Run this again.")
            written = {table: dict(keys) for table, keys in tables.items()}
            lines = [f"[{group}.{name}]" for group, name in tables]
            for number, ((group, name), keys) in enumerate(written.items()):
                for key in [key for key in keys if isinstance(keys[key], Hidden)]:
                    file = _write_secret(path.parent / SECRETS, f"{group}.{name}.{key}", keys[key], undo)
                    keys[key] = {"file": file}
                    lines[number] += f", with its {key} in {file}"
            try:
                text, _ = editing.completed(text, written)
            except (ValueError, TypeError, AttributeError):  # tomlkit cannot edit every layout that TOML allows
                raise SetupError(f"Cannot add to {path} as it is written. Give each table a [header].") from None
            loading.load(path, Source(text))
            (home.create if is_first else editing.replace)(path, text)
            undo.pop_all()
    return lines


def _first_text(agent: str) -> str:
    text = home.FIRST_CONFIG.replace(home.FIRST_AGENT, "").replace('agent = "assistant"', f'agent = "{agent}"')
    return text.format(token=secrets.token_hex(24))


def _write_secret(folder: Path, name: str, value: str, undo: ExitStack) -> str:
    """Never over another: a table that has been renamed may still use it."""
    folder.mkdir(mode=0o700, exist_ok=True)
    path = folder / (name if not os.path.lexists(folder / name) else f"{name}.{secrets.token_hex(4)}")
    home.create(path, f"{value}\n")
    undo.callback(path.unlink)
    return f"{SECRETS}/{path.name}"
