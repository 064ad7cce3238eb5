"""New tables as the text of config.toml. Raven's interpreter imports this too, and has no tomlkit."""

import json
from typing import Any

Tables = dict[tuple[str, str], dict[str, Any]]  # by group and name


def as_toml(written: Tables) -> str:
    """Each table has an empty line before it, so that the text can follow any file."""
    lines = []
    for (group, name), keys in written.items():
        lines += ["", f"[{group}.{json.dumps(name) if '.' in name else name}]", *_pairs(keys)]
    return "".join(f"{line}\n" for line in lines)


def _pairs(keys: dict[str, Any]) -> list[str]:
    return [f"{key} = {_value(value)}" for key, value in keys.items()]


def _value(value: Any) -> str:
    return f"{{ {', '.join(_pairs(value))} }}" if isinstance(value, dict) else json.dumps(value, ensure_ascii=False)
