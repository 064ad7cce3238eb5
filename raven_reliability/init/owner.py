"""Learn who the owner is. Anyone can write to a bot, but only the owner can see the code in this terminal."""

import asyncio
import re
import secrets
from collections.abc import Sequence
from functools import partial
from typing import Any

from aiohttp import ClientSession

from outbox.base.section import Finding
from raven_reliability.channels.answers import Refusal
from raven_reliability.channels.chat import ChatTransport, Deaf
from raven_reliability.errors import SetupError
from raven_reliability.init import fields
from raven_reliability.init.console import Console, online
from raven_reliability.init.fields import OWNERS
from raven_reliability.init.interview import Interview, Mismatch
from raven_reliability.management.checks import reach
from turns.intake.incoming import Incoming, Known, heard

DIGITS = 8  # at 30 guesses a second, ten minutes give a stranger one chance in 5,000
IDLE_SECONDS = 0.5  # a platform answers a poll at once for as long as it has anything unconfirmed


def find_owner(interview: Interview, seconds: float) -> None:
    console = interview.console
    can_listen = interview.checks and interview.section().can_overhear
    if not (console.asks or can_listen):
        raise SetupError(f"{interview.keys['kind']} needs {fields.flag('channels', OWNERS)}.")
    question = f"The bot answers only you. Your user id{', or Enter to learn it from a message' * can_listen}: "
    while True:
        if typed := console.ask(question) if console.asks else "":
            fault = interview.take(OWNERS, typed)
        elif can_listen:
            interview.keys.pop(OWNERS, None)
            visit = Visit(console, interview.section())
            if not (fault := online(partial(visit.wait_for_code, seconds))):
                interview.keys[OWNERS] = [visit.owner]
        else:
            continue
        if fault:
            console.report([Finding(False, fault)])
            if console.asks:
                continue
            raise SetupError(f"The owner is unknown. Try again, or give {fields.flag('channels', OWNERS)}.")
        try:
            return interview.check(quietly=True)
        except Mismatch as mismatch:
            if interview.is_kept(mismatch):
                return None


class Visit:
    """An inlet that stores nothing. Its cursor never moves, so the platform keeps every message for the service."""

    channel, cursor, owner = "init", None, ""

    def __init__(self, console: Console, transport: ChatTransport) -> None:
        self._console, self._transport = console, transport
        self._code = str(10 ** (DIGITS - 1) + secrets.randbelow(9 * 10 ** (DIGITS - 1)))
        self._hears, self._found = False, asyncio.Event()
        self._told: set[str] = set()

    async def wait_for_code(self, seconds: float, http: ClientSession) -> str | None:
        """Returns why there is no `owner`."""
        listening, found = asyncio.create_task(self._listen(http)), asyncio.create_task(self._found.wait())
        try:
            await asyncio.wait([listening, found], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            if self.owner:
                return None
            return listening.result() if listening.done() else f"the code did not come in {seconds:g} s"
        finally:
            listening.cancel()
            found.cancel()
            await asyncio.wait([listening, found])

    async def _listen(self, http: ClientSession) -> str:
        try:
            trouble = await reach(self._transport.overhear(self, http), None)
        except (Deaf, Refusal) as deaf:
            return self._transport.fault(deaf.code).text
        return trouble.text if trouble else "the platform hung up"

    async def accept(self, messages: Sequence[Incoming] = (), *, cursor: Any = None, skipped: int = 0) -> None:
        if not self._hears:  # only now, since a platform may pass over what was written before
            self._hears = True
            self._console.say(f"{self._transport.how_to_write}:\n\n    hello {self._code}\n\nWaiting for it…")
        for message in messages:
            if not self.owner and message.sender and self._is_the_code(message):
                self.owner = message.sender
                name = f" ({message.sender_name})" if message.sender_name not in ("", self.owner) else ""
                self._console.report([Finding(True, f"the code came from {self.owner}{name}")])
                self._found.set()
        await asyncio.sleep(IDLE_SECONDS)

    def _is_the_code(self, message: Incoming) -> bool:
        """One guess to a message."""
        return not heard(message).forwarded and re.findall(f"[0-9]{{{DIGITS},}}", message.text) == [self._code]

    async def announce(self, conversation: str, key: str, text: str, context: dict[str, Any]) -> None:
        if key not in self._told:
            self._told.add(key)
            self._console.say(f"  In one chat, the bot would say: {text}")

    async def remember(self, cursor: Any) -> None:
        pass

    async def recall(self, conversation: str, message_id: str) -> None:
        pass

    async def known_conversations(self, seconds: float, limit: int) -> list[Known]:
        return []

    async def open_questions(self, keys: Sequence[str]) -> set[str]:
        """All of them, so that no buttons are taken away."""
        return set(keys)
