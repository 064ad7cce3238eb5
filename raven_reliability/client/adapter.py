"""The sending half of an adapter: claim each message of a pull channel, send it, and report."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from raven_reliability.client.claims import Source, serve_claims
from raven_reliability.client.connection import BAD_INPUT, Client
from raven_reliability.client.messages import Attachment
from raven_reliability.client.wire import Refused

log = logging.getLogger("raven_reliability.client")


@dataclass(frozen=True)
class Outgoing:
    key: str  # the same on every try of this message
    type: Literal["reply", "question", "notice", "clear", "progress"]
    conversation: str = field(repr=False)
    text: str = field(repr=False)
    attachments: list[Attachment] = field(repr=False)
    context: dict[str, Any] = field(repr=False)
    final: bool
    maybe_sent: bool
    turn_id: str | None
    delivery_id: str
    expires_in: float = 0  # the seconds that `send` has. A file's size adds to them
    draft: bool = False  # of `progress`: its text is the answer so far
    activity: str = field(default="", repr=False)  # of `progress`: what the agent is doing
    choices: Sequence[str] = field(default=(), repr=False)  # of a question, whose text also lists them


@dataclass(frozen=True)
class Outcome:
    outcome: Literal["sent", "retry", "blocked", "rejected", "unknown"]
    code: str | None = None
    retry_after: float | None = None
    scope: Literal["channel", "conversation"] | None = None
    receipt: Any = None
    context: dict[str, Any] | None = field(default=None, repr=False)


Send = Callable[[Outgoing], Awaitable[Outcome | None]]


async def deliver(
    client: Client,
    channel: str,
    send: Send,
    *,
    concurrency: int = 16,
    stop: asyncio.Event | None = None,
    least_upload_seconds: float = 0,
) -> None:
    """Call `send` for each message. Returning None means sent; raising, or running out of time, means unknown."""

    async def attempt(claim: dict[str, Any]) -> None:
        path = f"/attempts/{claim['id']}"
        try:
            given = (await client.call("POST", f"{path}/start"))["expires_in"]
            seconds = max(given, least_upload_seconds if claim["data"]["attachments"] else 0)
            renewing = asyncio.create_task(_renew(client, path, given, seconds))
            try:
                outcome = await _send(send, _outgoing(claim | {"expires_in": seconds}))
            finally:
                renewing.cancel()
            await _report(client, f"{path}/result", outcome)
        except Refused as refusal:
            # 409: the claim has lapsed, and the message will be offered again. 404: a newer draft has replaced it.
            if refusal.status not in (404, 409):
                raise

    await serve_claims(client, [Source("/attempts", {"channel": channel}, attempt)], concurrency, stop)


def _outgoing(claim: dict[str, Any]) -> Outgoing:
    values = claim["data"] | claim
    return Outgoing(**{name: values[name] for name in Outgoing.__dataclass_fields__ if name in values})


async def _renew(client: Client, path: str, given: float, seconds: float) -> None:
    """Each `start` gives the time anew, so the message is not offered again while its upload goes on."""
    with suppress(Refused):
        while seconds > given:
            await asyncio.sleep(given / 3)
            await client.call("POST", f"{path}/start")


async def _send(send: Send, message: Outgoing) -> Outcome:
    try:
        async with asyncio.timeout(message.expires_in):
            return await send(message) or Outcome("sent")
    except Exception as error:
        log.warning("Sending %s raised %s.", message.key, type(error).__name__)
        return Outcome("unknown", type(error).__name__)


async def _report(client: Client, path: str, outcome: Outcome) -> None:
    try:
        await client.call("POST", path, vars(outcome))
    except Refused as refusal:
        if refusal.status not in BAD_INPUT:
            raise
        log.warning("The details of an outcome were not valid, and are left out.")
        await client.call("POST", path, {"outcome": outcome.outcome})
