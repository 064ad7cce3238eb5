"""The bridge's tables in the service's configuration: their names, their text, and whether the service has them."""

import secrets
from collections.abc import Mapping
from typing import Any

from raven_reliability.config.tables import Tables, as_toml
from raven_reliability.errors import SetupError

DEADLINE_SECONDS = 30 * 86400  # Raven itself sets no limit


def channel_name(agent: str, adapter: str) -> str:
    return f"{agent}-{adapter}"


def tables(agent: str, max_lengths: Mapping[str, int]) -> Tables:
    channels = {
        channel_name(agent, adapter): {"kind": "pull", "agent": agent, "max_length": length, "while_busy": "steer"}
        for adapter, length in max_lengths.items()
    }
    return {
        ("agents", agent): {"kind": "pull", "deadline_seconds": DEADLINE_SECONDS},
        **{("channels", name): keys for name, keys in channels.items()},
        ("clients", agent): {"token": secrets.token_hex(24), "channels": list(channels), "agents": [agent]},
    }


def config_lines(agent: str, max_lengths: Mapping[str, int]) -> str:
    return as_toml(tables(agent, max_lengths)).removesuffix("\n")


def check_grants(granted: dict[str, Any], agent: str, max_lengths: Mapping[str, int]) -> None:
    """`granted` is the answer of GET /client."""
    faults = []
    if granted["agents"].get(agent, {}).get("kind") != "pull":
        faults.append(f'This token needs agents = ["{agent}"], and [agents.{agent}] needs kind = "pull".')
    elif granted["agents"][agent]["replay_safe"]:
        faults.append(f"[agents.{agent}] must not be replay_safe: Raven's tools have side effects.")
    for adapter, length in max_lengths.items():
        name = channel_name(agent, adapter)
        channel = granted["channels"].get(name)
        if not channel:
            faults.append(f"Raven has {adapter} enabled, but this token has no channel {name}.")
        elif (channel["kind"], channel["agent"]) != ("pull", agent) or (channel["max_length"] or 1e9) > length:
            faults.append(f'[channels.{name}] needs kind = "pull", agent = "{agent}" and max_length = {length}.')
    if faults:
        fix = "`raven-reliability-gateway --print-config` prints the lines for config.toml. Reload the service after."
        raise SetupError("\n".join([*faults, fix]))
