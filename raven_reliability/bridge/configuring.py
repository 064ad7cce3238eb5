"""Add to config.toml what the gateway needs. Whatever is written there stays, comments included."""

import errno
import os
import stat
import tempfile
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import InlineTable, Table

from raven_reliability.bridge.names import Tables, as_toml, tables
from raven_reliability.errors import SetupError


def client_of(agent: str, config: dict[str, Any]) -> str | None:
    """Of the clients that may run this agent, the one with most of its channels."""
    counts = {
        name: sum(channel.startswith(f"{agent}-") for channel in client.get("channels", []))
        for name, client in config.get("clients", {}).items()
        if agent in client.get("agents", [])
    }
    return max(counts, key=counts.__getitem__, default=None)


def completed(text: str, agent: str, max_lengths: Mapping[str, int]) -> tuple[str, list[str]]:
    """The new text, and the names of what was added."""
    config, wanted = tomllib.loads(text), tables(agent, max_lengths)
    wanted["clients", client_of(agent, config) or agent] = wanted.pop(("clients", agent))
    document: Any = tomlkit.parse(text)
    new: Tables = {}
    added = []
    for (group, name), keys in wanted.items():
        if name in config.get(group, {}):
            _refuse_anothers(f"{group}.{name}", config[group][name], keys)
            added += [f"{group}.{name}.{key}" for key in keys if _add(document[group][name], key, keys[key])]
            continue
        added.append(f"[{group}.{name}]")
        if isinstance(document.get(group), InlineTable):
            document[group][name] = keys
        else:  # at the end, where it parts no comment from its table
            new[group, name] = keys
    text = document.as_string()
    return text + ("\n" if new and not text.endswith("\n") else "") + as_toml(new), added


def _refuse_anothers(name: str, written: dict[str, Any], wanted: dict[str, Any]) -> None:
    for key in ("kind", "agent"):
        if key in wanted and written.get(key, wanted[key]) != wanted[key]:
            fix = f'Give it {key} = "{wanted[key]}", or give this gateway another name with --agent.'
            raise SetupError(f"[{name}] in config.toml is not this gateway's. {fix}")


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


def replace(path: Path, text: str) -> None:
    """Whole or not at all. A link stays a link, and the file keeps its owner and mode."""
    path = path.resolve()
    status = path.stat()
    if not status.st_mode & stat.S_IWUSR:
        raise PermissionError(errno.EACCES, "It is read-only")
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        with open(draft := Path(folder, path.name), "wb") as file:
            file.write(text.encode())
            os.fchown(file.fileno(), status.st_uid, status.st_gid)
            os.fchmod(file.fileno(), stat.S_IMODE(status.st_mode))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
