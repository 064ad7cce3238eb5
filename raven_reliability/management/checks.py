"""Try an agent or a channel for `doctor` and `init`. Whatever goes wrong becomes a finding."""

import asyncio
import re
from collections.abc import Awaitable
from typing import TypeVar

from aiohttp import ClientError, ClientProxyConnectionError, ClientSession

from outbox.base.section import Finding, Section

Value = TypeVar("Value")

PATIENCE_SECONDS = 15
CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


async def examine(section: Section, http: ClientSession) -> list[Finding]:
    found = await reach(section.examine(http))
    return [found] if isinstance(found, Finding) else found or [Finding(True, "its settings are sound")]


async def reach(call: Awaitable[Value], seconds: float | None = PATIENCE_SECONDS) -> Value | Finding:
    try:
        async with asyncio.timeout(seconds):
            return await call
    except ClientProxyConnectionError:
        fix = "check that HTTPS_PROXY and HTTP_PROXY name an HTTP proxy that allows this host, or add it to NO_PROXY"
        return Finding(False, f"cannot be reached through the proxy; {fix}")
    except (ClientError, OSError) as error:
        return Finding(False, f"cannot be reached ({type(error).__name__}); check its URL, and that it is running")
    except ValueError:
        return Finding(False, "does not answer as its kind should; check its URL")


def printable(words: str) -> str:
    """A server's words must not steer the terminal."""
    return CONTROLS.sub("", words)
