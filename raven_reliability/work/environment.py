"""Where the service is, the token for it, and an environment with none of our secrets.

config.toml is read as plain TOML: a worker's host need not have the agents' code or the channels' secrets.
"""

import os
import tomllib
from collections.abc import Collection, Iterator
from typing import Any

from outbox.base.secret import Secret, SecretFiles
from raven_reliability.client import Job
from raven_reliability.client.connection import DEFAULT_URL
from raven_reliability.config import binding, home
from raven_reliability.errors import SetupError

URL, TOKEN = "RAVEN_RELIABILITY_URL", "RAVEN_RELIABILITY_TOKEN"
SHORTEST_SEARCHED_TOKEN = 16  # a shorter token could be part of PATH by chance


class Setup:
    def __init__(self) -> None:
        self.path = home.location() / "config.toml"
        try:
            config = tomllib.loads(self.path.read_text(encoding="utf-8-sig")) if os.path.lexists(self.path) else {}
            self._bind = str(config.get("server", {}).get("bind", ""))
            self._tokens = [
                (Secret.parse(token, SecretFiles(self.path.parent)), list(client.get("agents", [])))
                for client in config.get("clients", {}).values()
                for token in (client["token"] if isinstance(client["token"], list) else [client["token"]])
            ]
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            # Going on would hand the command the secrets that the file names.
            raise SetupError(f"{self.path} is unreadable or invalid; `raven-reliability serve` says why.") from None
        self._secret_names = {"DATABASE_URL", *_variables(config)}

    @property
    def url(self) -> str:
        host, _, port = (binding.given() or self._bind).rpartition(":")
        host = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(host, host)
        return os.environ.get(URL) or (f"http://{host}:{port}" if host else DEFAULT_URL)

    def token(self, agent: str) -> str:
        given = Secret(env=TOKEN)
        if given.reveal() and given.problem():
            raise SetupError(f"{TOKEN} {given.problem()}.")
        for token in [given, *(token for token, agents in self._tokens if agent in agents)]:
            if not token.problem():
                return token.reveal()
        raise SetupError(f'Set {TOKEN}, or give a client in {self.path} agents = ["{agent}"] and a token that is set.')

    def inherited(self, passed: Collection[str]) -> dict[str, str]:
        """Our tokens are withheld by value, so under any name, and even if `passed`."""
        tokens = {Secret(env=TOKEN).reveal(), *(token.reveal() for token, _ in self._tokens)} - {""}
        return {
            name: value
            for name, value in os.environ.items()
            if (name in passed or name not in self._secret_names)
            and value.strip() not in tokens
            and not any(token in value for token in tokens if len(token) >= SHORTEST_SEARCHED_TOKEN)
        }


def ids(job: Job) -> dict[str, str]:
    names = ("turn_id", "run", "session", "channel", "conversation", "sender")
    return {f"RAVEN_RELIABILITY_{name.upper()}": str(getattr(job, name)) for name in names}


def _variables(written: Any) -> Iterator[str]:
    if isinstance(written, dict) and isinstance(written.get("env"), str):
        yield written["env"]
    if isinstance(written, dict | list):
        for item in written.values() if isinstance(written, dict) else written:
            yield from _variables(item)
