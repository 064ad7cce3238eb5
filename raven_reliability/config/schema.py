"""What config.toml may hold."""

import re
from collections.abc import Iterator
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator
from yarl import URL

from outbox.base.content import Context
from outbox.base.secret import Secret
from outbox.base.section import Delay, HttpUrl, Seconds, Section
from outbox.transport import Transport
from raven_reliability.agents.a2a.runner import A2A
from raven_reliability.agents.echo import Echo
from raven_reliability.agents.hermes.runner import Hermes
from raven_reliability.agents.openai.runner import OpenAI
from raven_reliability.agents.openclaw.runner import OpenClaw
from raven_reliability.agents.pull import PullAgent
from raven_reliability.agents.python.runner import Python
from raven_reliability.channels.discord import Discord
from raven_reliability.channels.matrix import Matrix
from raven_reliability.channels.pull import Pull
from raven_reliability.channels.slack import Slack
from raven_reliability.channels.telegram import Telegram
from raven_reliability.channels.webhook import Webhook
from raven_reliability.channels.weixin import Weixin
from turns.notices import Notices
from turns.runners.base import Runner

AGENT_KINDS: dict[str, type[Runner]] = {
    "echo": Echo,
    "python": Python,
    "openai": OpenAI,
    "a2a": A2A,
    "hermes": Hermes,
    "openclaw": OpenClaw,
    "pull": PullAgent,
}
CHANNEL_KINDS: dict[str, type[Transport]] = {
    "webhook": Webhook,
    "pull": Pull,
    "slack": Slack,
    "telegram": Telegram,
    "weixin": Weixin,
    "matrix": Matrix,
    "discord": Discord,
}

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
BIND = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9.-]+)):([0-9]{1,5})")
EVERY_ADDRESS = ("0.0.0.0", "::")


class Server(Section):
    bind: str = "127.0.0.1:8420"
    public_url: HttpUrl | None = None
    proxies: list[str] | None = None
    lease_seconds: Annotated[Seconds, Field(ge=0.5)] = 15
    drain_seconds: Delay = 25
    send_timeout_seconds: Seconds = 15
    workers: int = Field(1, ge=1, le=64)
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], BeforeValidator(lambda level: str(level).lower())
    ] = "info"
    log_format: Literal["text", "json"] = "text"

    @field_validator("bind")
    @classmethod
    def is_host_and_port(cls, bind: str) -> str:
        if not (match := BIND.fullmatch(bind)) or not 0 < int(match[3]) < 65536:
            raise ValueError('must be a host and a port, such as "127.0.0.1:8420"')
        return bind

    @field_validator("proxies")
    @classmethod
    def are_networks(cls, proxies: list[str]) -> list[str]:
        try:
            return [str(ip_network(proxy)) for proxy in proxies]
        except ValueError:
            raise ValueError('must be addresses or networks, such as "10.0.0.5" or "10.0.0.0/24"') from None

    @property
    def proxy_networks(self) -> list[IPv4Network | IPv6Network]:
        """We speak only plain HTTP, so an https address means that there is a proxy."""
        is_behind_one = URL(self.public_url or "").scheme == "https"
        usual = ["127.0.0.1", "::1"] if is_behind_one else []
        return [ip_network(proxy) for proxy in (usual if self.proxies is None else self.proxies)]

    @property
    def host(self) -> str:
        return self.bind.rpartition(":")[0].strip("[]")

    @property
    def port(self) -> int:
        return int(self.bind.rpartition(":")[2])

    @property
    def local_url(self) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return str(URL.build(scheme="http", host=host, port=self.port))


class Client(Section):
    token: list[Secret] = Field(min_length=1)
    channels: list[str] = []
    agents: list[str] = []

    @field_validator("token", mode="before")
    @classmethod
    def one_or_several(cls, written: Any) -> Any:
        return written if isinstance(written, list) else [written]


class Retention(Section):
    text_days: float = Field(30, gt=0, le=36500)
    record_days: float = Field(180, gt=0, le=36500)


class Files(Section):
    max_file_mib: float = Field(50, gt=0, le=2**20)
    max_store_mib: float = Field(5 * 1024, ge=0, le=2**30)

    @property
    def max_file_bytes(self) -> int:
        return int(self.max_file_mib * 2**20)

    @property
    def max_store_bytes(self) -> int:
        return int(self.max_store_mib * 2**20)


class Alerts(Section):
    channel: str
    conversation: str = Field(min_length=1, max_length=512)
    context: Context = {}


class Config(Section):
    server: Server = Server()
    notices: Notices = Notices()
    retention: Retention = Retention()
    files: Files = Files()
    alerts: Alerts | None = None
    agents: dict[str, Runner] = {}
    channels: dict[str, Transport] = {}
    clients: dict[str, Client] = {}

    def dangling_names(self) -> Iterator[tuple[str, str]]:
        if self.alerts and self.alerts.channel not in self.channels:
            yield "alerts.channel", _unknown("channels", self.alerts.channel)
        for name, channel in self.channels.items():
            if channel.agent not in self.agents:
                yield f"channels.{name}.agent", _unknown("agents", channel.agent)
        for name, client in self.clients.items():
            for table in ("channels", "agents"):
                for wanted in getattr(client, table):
                    if wanted not in getattr(self, table):
                        yield f"clients.{name}.{table}", _unknown(table, wanted)

    def problems(self) -> Iterator[tuple[str, str]]:
        for table in ("agents", "channels", "clients"):
            for name, section in getattr(self, table).items():
                yield from ((f"{table}.{name}.{key}", fix) for key, fix in section.problems())
        owners: dict[str, str] = {}
        for name, client in self.clients.items():
            for token in filter(None, (secret.reveal() for secret in client.token)):
                if owners.setdefault(token, name) != name:
                    yield f"clients.{name}.token", f"is also the token of clients.{owners[token]}; give each its own"
        yield from self._shared_bots()

    def _shared_bots(self) -> Iterator[tuple[str, str]]:
        """Two listeners would end each other's polls, and each would take some of the messages."""
        owners: dict[str, str] = {}
        for name, channel in self.channels.items():
            token = channel.bot_token.reveal() if isinstance(channel, Telegram | Weixin) else ""
            if token and (owner := owners.setdefault(token, name)) != name:
                yield f"channels.{name}.bot_token", f"is also the token of channels.{owner}; give each its own bot"


def _unknown(table: str, name: str) -> str:
    return f"there is no [{table}.{name[:64]}]; add that table or correct the name"
