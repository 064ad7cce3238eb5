"""Explain a code that a channel or an agent has given, with the names that this configuration uses."""

from dataclasses import dataclass

from django.conf import settings

from outbox.base.secret import Secret
from outbox.base.section import Section
from outbox.transport import Transport
from turns.runners.base import Runner

RELOAD = "run `raven-reliability reload`"
# For a name that has left the configuration.
NO_CHANNEL, NO_AGENT = Transport(kind="", agent=""), Runner(kind="")


@dataclass(frozen=True)
class Explanation:
    """Whole sentences, in which backticks mark what is typed. They may say where a secret is, but never what it is."""

    meaning: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.meaning} {self.remedy}"


def of_channel(name: str, code: str) -> Explanation:
    """For the code of a channel, a conversation, a delivery or an attempt."""
    return _explain(f"channels.{name}", settings.CHANNELS.get(name) or NO_CHANNEL, code)


def of_agent(name: str, code: str) -> Explanation:
    """For the code of a held agent, or the reason why a turn waits, failed or was interrupted."""
    return _explain(f"agents.{name}", settings.AGENTS.get(name) or NO_AGENT, code)


def _explain(table: str, section: Section, code: str) -> Explanation:
    """`table` is the section's place in config.toml, such as `channels.phone`."""
    cause = section.cause_of(code)
    remedy = cause.remedy.replace("NAME", table.partition(".")[2])
    if cause.secret in type(section).model_fields:
        source, step = _source_of(getattr(section, cause.secret))
        remedy += f" `{table}.{cause.secret}` {source}" + ("." if cause.replaces_secret else f": {step}.")
    return Explanation(f"{cause.meaning} ({code}).", remedy)


def _source_of(secret: Secret | None) -> tuple[str, str]:
    """Where it comes from, and how to replace it."""
    if not secret:
        return "is not set", f"add it to `config.toml`, and {RELOAD}"
    if secret.env:
        variable = f"the environment variable `{secret.variable}`" if secret.variable else "an environment variable"
        return f"comes from {variable}", "change that, and restart `serve`"
    if secret.file:
        # A name that leads to no file may be a secret, pasted in the wrong place.
        file = f"the file `{secret.file}`" if secret.reveal() else "a file"
        return f"comes from {file}", f"change that, and {RELOAD}"
    return "is written in `config.toml`", f"change it there, and {RELOAD}"
