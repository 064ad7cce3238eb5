"""People's display names, which events do not carry. Only a worker asks for them, after the acknowledgement."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from aiohttp import ClientError

from outbox.base.content import MAX_ID_LENGTH
from raven_reliability.channels.slack.api import Api

MOST_NAMES = 2000
KEEP_SECONDS = 3600
ASK_AGAIN_SECONDS = 60  # after a failure, such as a missing scope
ASK_SECONDS = 1  # the run waits meanwhile


def name_in(fields: Any, *keys: str) -> str:
    """The first of these that is a name."""
    names = map(fields.get, keys) if isinstance(fields, dict) else ()
    return next((name[:MAX_ID_LENGTH] for name in names if name and isinstance(name, str)), "")


def display_name(profile: Any) -> str:
    return name_in(profile, "display_name", "real_name", "name")


class Names:
    """A member's id stands in for a name that Slack does not give."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[str, float]] = {}  # each name and when it expires, the oldest first

    def known(self, user: str) -> str:
        name, expires_at = self._known.get(user, ("", 0))
        return name if time.monotonic() < expires_at else ""

    async def get(self, user: str, api: Api) -> str:
        if name := self.known(user):
            return name
        with suppress(ClientError, OSError):
            async with asyncio.timeout(ASK_SECONDS):
                if isinstance(member := (await api.call("users.info", user=user)).body.get("user"), dict):
                    name = display_name(member.get("profile")) or display_name(member)
        before, _ = self._known.pop(user, (user, 0))
        self._known[user] = name or before, time.monotonic() + (KEEP_SECONDS if name else ASK_AGAIN_SECONDS)
        if len(self._known) > MOST_NAMES:
            del self._known[next(iter(self._known))]
        return name or before
