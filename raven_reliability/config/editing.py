"""Add to config.toml. Whatever is written there stays, comments included."""

import errno
import fcntl
import os
import re
import stat
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import InlineTable, Table

from raven_reliability.config.tables import Tables, as_toml


def read(path: Path) -> str:
    """With its line endings, except a bare CR: the service takes that for one, but TOML does not."""
    return re.sub(r"\r(?!\n)", "\n", path.read_bytes().decode("utf-8-sig"))


def completed(text: str, wanted: Tables) -> tuple[str, list[str]]:
    """The text with each table, key and item of a list that it lacked, and the names of what was added."""
    config = tomllib.loads(text)
    document: Any = tomlkit.parse(text)
    new: Tables = {}
    added = []
    for (group, name), keys in wanted.items():
        if name in config.get(group, {}):
            added += [f"{group}.{name}.{key}" for key in keys if _add(document[group][name], key, keys[key])]
            continue
        added.append(f"[{group}.{name}]")
        if isinstance(document.get(group), InlineTable):
            document[group][name] = keys
        else:  # at the end, where it parts no comment from its table
            new[group, name] = keys
    text = document.as_string()
    ending = ("\n" if new and not text.endswith("\n") else "") + as_toml(new)
    return text + (ending.replace("\n", "\r\n") if "\r\n" in text else ending), added


def _add(table: Any, key: str, value: Any) -> bool:
    if key in table:
        missing = [item for item in value if item not in table[key]] if isinstance(value, list) else []
        for item in missing:
            table[key].append(item)
        return bool(missing)
    # tomlkit counts the comment above a table as the end of the one before.
    body, last = table.value.body if isinstance(table, Table) else [], list[Any]()
    while body and body[-1][0] is None:
        last.insert(0, body.pop())
    table[key] = value
    body += last
    return True


def refuse_read_only(path: Path) -> None:
    if not path.stat().st_mode & stat.S_IWUSR:
        raise PermissionError(errno.EACCES, "It is read-only")


def replace(path: Path, text: str) -> None:
    """Whole or not at all. A link stays a link, and the file keeps its owner and mode."""
    path = path.resolve()
    refuse_read_only(path)
    status = path.stat()
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        with open(draft := Path(folder, path.name), "wb") as file:
            file.write(text.encode())
            os.fchown(file.fileno(), status.st_uid, status.st_gid)
            os.fchmod(file.fileno(), stat.S_IMODE(status.st_mode))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


@contextmanager
def one_at_a_time(folder: Path) -> Iterator[None]:
    """Hold this from reading the file to replacing it. Two gateways may start together, or beside `init`."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
