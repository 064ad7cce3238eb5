"""Add to config.toml what the gateway needs."""

import tomllib
from collections.abc import Mapping
from typing import Any

from raven_reliability.bridge.names import tables
from raven_reliability.config import editing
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
    for (group, name), keys in wanted.items():
        _refuse_anothers(f"{group}.{name}", config.get(group, {}).get(name, {}), keys)
    return editing.completed(text, wanted)


def _refuse_anothers(name: str, written: dict[str, Any], wanted: dict[str, Any]) -> None:
    for key in ("kind", "agent"):
        if key in wanted and written.get(key, wanted[key]) != wanted[key]:
            fix = f'Give it {key} = "{wanted[key]}", or give this gateway another name with --agent.'
            raise SetupError(f"[{name}] in config.toml is not this gateway's. {fix}")
