"""Read config.toml. Every error names its key and its fix, and none quotes a value."""

import difflib
import os
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from outbox.base.secret import SecretFiles
from outbox.base.section import Section
from raven_reliability.config.schema import (
    AGENT_KINDS,
    CHANNEL_KINDS,
    NAME,
    Alerts,
    Client,
    Config,
    Files,
    Retention,
    Server,
)
from raven_reliability.errors import SetupError
from turns.notices import Notices

Problems = list[tuple[str, str]]

SINGLE_TABLES: dict[str, type[Section]] = {
    "server": Server,
    "notices": Notices,
    "retention": Retention,
    "files": Files,
    "alerts": Alerts,
}
NAMED_TABLES: dict[str, Mapping[str, type[Section]] | None] = {
    "agents": AGENT_KINDS,
    "channels": CHANNEL_KINDS,
    "clients": None,
}
PLAIN_WORDS = {
    "missing": "is required; add it",
    "string_type": "must be text in double quotes",
    "bool_type": "must be true or false, without quotes",
    "int_type": "must be a whole number, without quotes",
    "float_type": "must be a number, without quotes",
    "list_type": 'must be a list, such as ["one"]',
    "model_type": "must be a table",
}


@dataclass(repr=False)
class Source:
    """All that a configuration was made from. The same source gives the same configuration, whatever is on disk."""

    text: str
    secrets: dict[str, str] = field(default_factory=dict)  # the files that it names, filled in by `load`
    bind: str = ""  # from `serve --bind`, in place of the text's


def read(path: Path) -> Source:
    try:
        return Source(path.read_text(encoding="utf-8-sig") if os.path.lexists(path) else "")
    except UnicodeDecodeError:
        raise SetupError(f"{path} is not UTF-8; save it with that encoding") from None
    except OSError as error:
        raise SetupError(f"{path} cannot be read as TOML: {error}") from None


def load(path: Path, source: Source | None = None) -> Config:
    source = source or read(path)
    try:
        written = tomllib.loads(source.text)
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{path} cannot be read as TOML: {error}") from None
    problems: Problems = []
    files = SecretFiles(path.parent, source.secrets)
    tables = {name: _table(name, table, files, problems) for name, table in written.items()}
    refuse(path, problems)
    if source.bind:
        tables["server"] = tables.get("server", Server()).model_copy(update={"bind": source.bind})
    config = Config(**tables)
    refuse(path, config.dangling_names())
    return config


def refuse(path: Path, problems: Iterable[tuple[str, str]]) -> None:
    if lines := [f"{path}: {key}: {fix}" for key, fix in problems]:
        raise SetupError("\n".join(lines))


def _table(key: str, written: Any, files: SecretFiles, problems: Problems) -> Any:
    if key in SINGLE_TABLES:
        return section(key, SINGLE_TABLES[key], written, files, problems)
    if key not in NAMED_TABLES:
        problems.append((key, _unknown_key(key, [*SINGLE_TABLES, *NAMED_TABLES])))
    elif not isinstance(written, dict) or not all(isinstance(table, dict) for table in written.values()):
        problems.append((key, f"each needs a table with a name, such as [{key}.main]"))
    else:
        return {name: _named(key, name, table, files, problems) for name, table in written.items()}
    return None


def _named(group: str, name: str, written: dict[str, Any], files: SecretFiles, problems: Problems) -> Section | None:
    key, kinds = f"{group}.{name}", NAMED_TABLES[group]
    if not NAME.fullmatch(name):
        problems.append((key, "a name is an ASCII letter or digit, then up to 63 of those, dots, dashes or _"))
    elif kinds is None:
        return section(key, Client, written, files, problems)
    elif model := kinds.get(str(written.get("kind"))):
        return section(key, model, written, files, problems)
    else:
        problems.append((f"{key}.kind", f"must be one of {', '.join(kinds)}"))
    return None


def section(key: str, model: type[Section], written: Any, files: SecretFiles, problems: Problems) -> Section | None:
    try:
        return model.model_validate(written, context=files)
    except ValidationError as invalid:
        for error in invalid.errors():
            name = str(error["loc"][0]) if error["loc"] else ""
            if error["type"] == "extra_forbidden":
                fix = _unknown_key(name, list(model.model_fields))
            else:
                fix = PLAIN_WORDS.get(error["type"], error["msg"].removeprefix("Value error, "))
            problems.append((f"{key}.{name}".rstrip("."), fix))
        return None


def _unknown_key(key: str, known: list[str]) -> str:
    if close := difflib.get_close_matches(key.lower(), known, n=1):
        return f"unknown key; did you mean {close[0]}?"
    return f"unknown key; the keys here are {', '.join(known)}"
