import os
import secrets
import sys
from argparse import Namespace
from pathlib import Path

from django.conf import settings

from raven_reliability import logs
from raven_reliability.bridge.locks import is_held
from raven_reliability.channels.chat import ChatTransport
from raven_reliability.config import home, loading
from raven_reliability.config.schema import CHANNEL_KINDS, Config
from raven_reliability.config.tables import Tables
from raven_reliability.errors import SetupError
from raven_reliability.init import fields, saving
from raven_reliability.init.console import Console
from raven_reliability.init.interview import Interview
from raven_reliability.init.options import KINDS, NO_CHANNEL, keys_given, parse
from raven_reliability.init.owner import find_owner
from raven_reliability.init.saving import Hidden, unused
from raven_reliability.serving import control

UNCHANGED = "config.toml was not changed."
LOCAL = "local"  # the channel and the client through which `chat` talks in a first file


def main(argv: list[str]) -> int:
    options = parse(argv)
    if not settings.configured:  # kinds read their time limits there. No database is opened
        os.environ["DJANGO_SETTINGS_MODULE"] = "raven_reliability.settings"
        logs.catch_the_uncaught()
    console = Console(asks=sys.stdin.isatty() and not options.no_input)
    path = home.location() / "config.toml"
    try:
        saving.refuse_unwritable(path)
        plan = Plan(console, options, path)
        plan.ask_for_agent()
        plan.ask_for_channel()
        if not plan.tables:
            raise SetupError("There is nothing to add.")
        lines = saving.save(path, plan.tables, plan.agent)
    except SetupError as error:
        raise SetupError(f"{error}\n{UNCHANGED}") from None
    except OSError as error:
        raise SetupError(f"Cannot write {path}: {error.strerror}.\n{UNCHANGED}") from None
    except KeyboardInterrupt:
        console.say(f"\n{UNCHANGED}")
        raise
    console.say("\n  ".join([f"\n{'Wrote' if plan.is_first else 'Added to'} {path}:", *lines]))
    console.say(plan.next_steps())
    return 0


class Plan:
    """The tables to add. Nothing is written while they are being asked for."""

    def __init__(self, console: Console, options: Namespace, path: Path) -> None:
        self._console, self._options, self._folder = console, options, path.parent
        self.is_first = not os.path.lexists(path)
        self._config = Config() if self.is_first else loading.load(path)
        self.tables: Tables = {}
        self.agent = self._channel = ""

    def ask_for_agent(self) -> None:
        kind, name = self._options.agent, self._options.agent_name
        if not kind and name not in self._config.agents:
            there = {} if name else self._config.agents
            menu = {f"agents.{name}": f"The {one.kind} agent that you have" for name, one in there.items()}
            kind = self._choose("agents", "What answers the messages?", menu | _menu("agents"))
            if kind in menu:
                name = kind.removeprefix("agents.")
        if kind not in KINDS["agents"]:
            self._refuse_flags("agents")
            self.agent = name
            return
        self.agent = self._name("agents", name, "assistant", kind)
        self._add(self.agent, self._interview("agents", kind))

    def ask_for_channel(self) -> None:
        none = "Only `chat`, in this terminal" if self.is_first else "Add no channel"
        menu = _menu("channels") | {NO_CHANNEL: none}
        kind = self._options.channel or self._choose("channels", "\nWhere do people write?", menu)
        if kind == NO_CHANNEL:
            self._refuse_flags("channels")
        else:
            self._channel = self._name("channels", self._options.channel_name, kind)
            interview = self._interview("channels", kind, agent=self.agent)
            if not issubclass(interview.kind, ChatTransport):
                self._add_client(self._channel, channels=[self._channel])
            elif fields.OWNERS not in interview.keys:
                find_owner(interview, self._options.wait)
            self._add(self._channel, interview)
        if ("agents", self.agent) in self.tables and self._is_pulled():
            channels = [name for name in (self.is_first and LOCAL, self._channel) if name]  # where it may speak unasked
            self._add_client(self.agent, agents=[self.agent], channels=channels)

    def next_steps(self) -> str:
        is_running = any(map(is_held, (self._folder / control.FOLDER).glob("*.lock")))
        steps = ["reload" if is_running else "serve"]
        if ("agents", self.agent) in self.tables and self._is_pulled():
            steps.append(f"work --agent {self.agent} --acp -- COMMAND    # in another terminal; such as: hermes acp")
        kind = CHANNEL_KINDS[self.tables["channels", self._channel]["kind"]] if self._channel else None
        if kind and kind.pulled:
            then = f"talk to it with `raven-reliability chat --channel {self._channel}`, or connect your adapter"
        elif kind:
            then = "write to the bot" if issubclass(kind, ChatTransport) else "post a turn with the client's token"
        elif self.is_first:
            then = "talk to it with `raven-reliability chat`"
        else:
            then = f'give a channel agent = "{self.agent}"'
        return "\n".join(["\nNext, run:\n", *(f"    raven-reliability {step}" for step in steps), f"\nThen {then}."])

    def _is_pulled(self) -> bool:
        return getattr(KINDS["agents"][self.tables["agents", self.agent]["kind"]], "pulled", False)

    def _choose(self, group: str, question: str, menu: dict[str, str]) -> str:
        if not self._console.asks:
            flag = f"--{group.removesuffix('s')}"
            kinds = ", ".join(name for name in menu if "." not in name)
            there = ", or --agent-name and one that is there" if group == "agents" and self._config.agents else ""
            raise SetupError(f"Give {flag} and one of {kinds}{there}. In a terminal, this command asks.")
        return self._console.choose(question, menu)

    def _taken(self, group: str) -> set[str]:
        first = [LOCAL] if self.is_first and group != "agents" else []
        return {*getattr(self._config, group), *first, *(name for one, name in self.tables if one == group)}

    def _name(self, group: str, given: str | None, *usual: str) -> str:
        if given in self._taken(group):
            raise SetupError(f"There is a [{group}.{given}] already. Give another name.")
        return given or unused(self._taken(group), *usual)

    def _refuse_flags(self, group: str) -> None:
        for key in keys_given(self._options, group):
            raise SetupError(f"{fields.flag(group, key)} is only for a new {group.removesuffix('s')}.")

    def _interview(self, group: str, kind: str, **keys: str) -> Interview:
        others = getattr(self._config, group)
        interview = Interview(self._console, group, KINDS[group][kind], {"kind": kind, **keys}, others)
        interview.checks, interview.tries = not self._options.no_check, self._options.tries
        interview.take_flags(keys_given(self._options, group))
        interview.complete()
        return interview

    def _add(self, name: str, interview: Interview) -> None:
        self.tables[interview.group, name] = {
            key: Hidden(value) if fields.is_secret(interview.kind.model_fields[key]) else value
            for key, value in interview.keys.items()
        }

    def _add_client(self, name: str, **grants: list[str]) -> None:
        self.tables["clients", unused(self._taken("clients"), name)] = {"token": Hidden(secrets.token_hex(24))} | grants


def _menu(group: str) -> dict[str, str]:
    """Each kind's first line of docstring. Chat platforms and servers come first, since they need no code."""
    kinds = KINDS[group]
    names = sorted(
        kinds, key=lambda one: (not issubclass(kinds[one], ChatTransport), "url" not in kinds[one].model_fields)
    )
    return {name: (kinds[name].__doc__ or "").partition("\n")[0].removesuffix(".") for name in names}
