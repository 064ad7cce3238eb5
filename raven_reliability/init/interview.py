"""Fill in one table: ask for its keys, try them against the real thing, and ask again until they work."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from outbox.base.secret import Secret, SecretFiles
from outbox.base.section import Ask, Finding, Section
from raven_reliability.channels.chat import ChatTransport
from raven_reliability.config import loading
from raven_reliability.errors import SetupError
from raven_reliability.init import fields
from raven_reliability.init.console import Console, online
from raven_reliability.init.fields import OWNERS
from raven_reliability.management import checks
from raven_reliability.management.trying import try_agent
from turns.runners.base import Runner

UNKNOWN = "-"  # stands for the key that is being looked up, in a table that has to be whole


class Mismatch(Exception):
    """The answers do not work, and that has been reported. `keys` are to be asked for too."""

    def __init__(self, *keys: str, may_keep: bool = False) -> None:
        self.keys, self.may_keep = keys, may_keep


class Interview:
    """`keys` is the table so far. Its secrets are in place, and only in memory."""

    def __init__(
        self, console: Console, group: str, kind: type[Section], keys: dict[str, Any], others: Mapping[str, Section]
    ) -> None:
        self.console, self.group, self.kind, self.keys, self._others = console, group, kind, keys, others
        self._flagged: set[str] = set()
        self.checks = True
        self.tries: bool | None = None

    def take_flags(self, given: Mapping[str, str]) -> None:
        self._flagged = set(given)
        for key, typed in given.items():
            flag = fields.flag(self.group, key)
            if key not in self.kind.model_fields:
                raise SetupError(f"{flag} does not go with {self.keys['kind']}.")
            if fault := self.take(key, fields.from_a_flag(self.kind.model_fields[key], flag, typed)):
                raise SetupError(f"{flag}: {fault}.")

    def complete(self) -> None:
        again = [*fields.asked(self.kind), *(key for key in self.keys if key not in ("kind", "agent"))]
        keys = [key for key in fields.asked(self.kind) if key not in self.keys]
        while True:
            try:
                for key in keys:
                    self._fill(key)
                return self.check()
            except Mismatch as mismatch:
                if self.is_kept(mismatch):
                    return None
                keys = sorted(dict.fromkeys([*again, *mismatch.keys]), key=self._needs_no_answer)
                if all(map(self._needs_no_answer, keys)):
                    self.console.ask("Mend that, and press Enter to try again: ")
                else:
                    self.console.say("Mend that, or change an answer. Enter keeps one as it is.")

    def is_kept(self, mismatch: Mismatch) -> bool:
        if not self.console.asks:
            unchecked = " To take these answers unchecked, give --no-check." if mismatch.may_keep else ""
            raise SetupError(f"The {self.group.removesuffix('s')} does not work.{unchecked}")
        return mismatch.may_keep and self.console.confirm("Go on with these answers all the same?", default=False)

    def take(self, key: str, typed: str) -> str | None:
        """Returns what is wrong with it, if anything."""
        field = self.kind.model_fields[key]
        try:
            value = fields.value_of(field, typed)
        except ValueError as error:
            return str(error)
        if fields.is_secret(field) and (fault := Secret(value).problem()):
            return fault
        if fault := dict(self._validate(**{key: value})[1]).get(f"{self.group}.{key}"):
            return fault
        self.keys[key] = value
        return None

    def section(self, **more: Any) -> Any:
        section, faults = self._validate(**more)
        if not section:
            self.console.report(Finding(False, f"{key}: {fix}") for key, fix in faults)
            raise Mismatch
        return section

    def check(self, *, quietly: bool = False) -> None:
        section = self.section()
        if faults := [*section.problems(), *self._shared_secrets(section)]:
            self.console.report(Finding(False, f"{key}: {fix}") for key, fix in faults)
            raise Mismatch(*(key for key, _ in faults))
        if not self.checks:
            return
        findings = online(partial(checks.examine, section))
        self.console.report(finding for finding in findings if not (quietly and finding.ok))
        if not all(finding.ok for finding in findings) or not self._passes_a_trial(section):
            raise Mismatch(may_keep=True)

    def _validate(self, **more: Any) -> tuple[Section | None, loading.Problems]:
        anyone = {OWNERS: ["*"]} if issubclass(self.kind, ChatTransport) else {}  # never written
        faults: loading.Problems = []
        return loading.section(self.group, self.kind, anyone | self.keys | more, SecretFiles(), faults), faults

    def _shared_secrets(self, section: Section) -> Iterator[tuple[str, str]]:
        """Two channels on one bot would take each other's messages."""
        if isinstance(section, ChatTransport):
            for name, other in self._others.items():
                for key, ours in section:
                    theirs = getattr(other, key, None) if type(other) is type(section) else None
                    if isinstance(ours, Secret) and theirs and theirs.reveal() == ours.reveal():
                        yield key, f"is that of channels.{name}; give each channel a bot of its own"

    def _passes_a_trial(self, section: Section) -> bool:
        """Only a prompt shows that a server's model exists, and that there is credit for it."""
        if not isinstance(section, Runner):
            return True
        if self.tries is None and self.console.asks and "url" in self.keys:
            self.tries = self.console.confirm("Send it one test prompt?", default=True)
        findings = [online(partial(try_agent, section))] if self.tries and not section.pulled else []
        self.console.report(findings)
        return all(finding.ok for finding in findings)

    @property
    def _login_key(self) -> str:
        return self.kind.login_key if issubclass(self.kind, ChatTransport) else ""

    def _needs_no_answer(self, key: str) -> bool:
        marker = fields.marker(self.kind.model_fields[key])
        return bool(marker.make) if marker else key == self._login_key

    def _fill(self, key: str) -> None:
        field = self.kind.model_fields[key]
        marker = fields.marker(field)
        if marker and marker.make:
            self.keys.setdefault(key, marker.make())
            return None
        if self._needs_no_answer(key):
            return self._log_in(key)
        choices = self._choices(key) if marker and marker.has_choices and self.checks else []
        if not self.console.asks:
            return self._do_without_asking(key, choices)
        while True:
            if not (typed := self._ask(key, marker or Ask(key), choices)):
                if key in self.keys or not field.is_required():
                    return None
                if key == self._login_key:
                    return self._log_in(key)
            elif fault := self.take(key, typed):
                self.console.report([Finding(False, f"{key}: {fault}")])
            else:
                return None

    def _do_without_asking(self, key: str, choices: list[str]) -> None:
        """A suggested address is never taken unseen, since a key would be sent to it."""
        if len(choices) == 1:
            self.keys[key] = choices[0]
        elif self.kind.model_fields[key].is_required():
            offered = f" The server offers: {checks.printable(', '.join(choices))}." if choices else ""
            raise SetupError(f"{self.keys['kind']} needs {fields.flag(self.group, key)}.{offered}")

    def _ask(self, key: str, marker: Ask, choices: list[str]) -> str:
        field, earlier = self.kind.model_fields[key], self.keys.get(key, "")
        if field.annotation is bool:
            return str(self.console.confirm(marker.question, default=self.keys.get(key, field.default)))
        if fields.is_secret(field):
            return self.console.ask(f"{marker.question}{' [as before]' if earlier else ''}: ", hidden=True)
        default = " ".join(earlier) if isinstance(earlier, list) else str(earlier or marker.suggestion)
        if choices:
            options = dict.fromkeys(choices, "")
            return self.console.choose(f"{marker.question}:", options, default or choices[0], or_any=True)
        return self.console.ask(f"{marker.question}{f' [{default}]' if default else ''}: ") or default

    def _choices(self, key: str) -> list[str]:
        """If the server gives none, the earlier answers may be why, and are checked before any more is asked."""
        section = self.section(**{key: UNKNOWN})
        choices = online(lambda http: checks.reach(section.choices(key, http)))
        if choices and not isinstance(choices, Finding):
            return list(choices)
        if faults := [finding for finding in online(partial(checks.examine, section)) if not finding.ok]:
            self.console.report(faults)
            if not self.is_kept(Mismatch(may_keep=True)):
                raise Mismatch
            self.checks = False
        return []

    def _log_in(self, key: str) -> None:
        channel = self.section(**{key: UNKNOWN})
        found = online(lambda http: checks.reach(channel.log_in(self.console, http), None))
        if isinstance(found, Finding):
            self.console.report([found])
            raise Mismatch
        self.keys |= {one: value for one, value in found.items() if one == key or one not in self._flagged}
