"""Ask and tell in plain lines, which work in any terminal and stay in its history."""

import asyncio
import getpass
import signal
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import segno
from aiohttp import ClientSession

from outbox.base.http import open_session
from outbox.base.section import Finding
from raven_reliability.errors import SetupError
from raven_reliability.management.checks import printable

Value = TypeVar("Value")

MOST_LISTED = 20  # a gateway may have hundreds of models


class Console:
    def __init__(self, *, asks: bool) -> None:
        self.asks = asks

    def say(self, words: str) -> None:
        print(printable(words), flush=True)

    def show_code(self, link: str) -> None:
        segno.make_qr(link).terminal(compact=True, border=2)
        self.say(f"Scan this with the app on your phone. If it does not show, open {link}")

    def report(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self.say(f"  {'ok  ' if finding.ok else 'FAIL'}  {finding.text}")

    def ask(self, words: str, *, hidden: bool = False) -> str:
        if not self.asks:
            raise SetupError(f'There is no terminal in which to ask "{words.rstrip(": ")}".')
        try:
            # Under `asyncio.run`, a first Ctrl-C would wait for the answer.
            with on_ctrl_c(signal.default_int_handler):
                return (getpass.getpass if hidden else input)(printable(words)).strip()
        except EOFError:
            raise KeyboardInterrupt from None

    def confirm(self, question: str, *, default: bool) -> bool:
        while answer := self.ask(f"{question} [{'Y/n' if default else 'y/N'}] ").lower():
            if answer in ("y", "yes", "n", "no"):
                return answer.startswith("y")
            self.say("  Answer y or n.")
        return default

    def choose(self, question: str, options: Mapping[str, str], default: str = "", *, or_any: bool = False) -> str:
        """`options` are names with what they mean. With `or_any`, a name that is not among them is taken too."""
        listed = dict(enumerate(list(options)[:MOST_LISTED], 1))
        width = max(map(len, listed.values()))
        self.say(question)
        for number, name in listed.items():
            self.say(f"  {number:2}  {name:{width}}  {options[name]}".rstrip())
        if len(options) > len(listed):
            self.say(f"      and {len(options) - len(listed)} more")
        while True:
            answer = self.ask(f"A number or a name{f' [{default}]' if default else ''}: ") or default
            if answer.isdecimal() and int(answer) in listed:
                return listed[int(answer)]
            if matching := [name for name in options if name.lower() == answer.lower()]:
                return answer if answer in options else matching[0]
            if answer and or_any and not answer.isdecimal():
                return answer
            self.say("  That is not on the list.")


@contextmanager
def on_ctrl_c(handler: Any) -> Iterator[None]:
    before = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def online(call: Callable[[ClientSession], Awaitable[Value]]) -> Value:
    async def in_a_session() -> Value:
        async with open_session() as http:
            return await call(http)

    return asyncio.run(in_a_session())
