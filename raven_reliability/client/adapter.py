"""The sending half of an adapter: claim each message of a pull channel, send it, and report."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from raven_reliability.client.claims import Source, serve_claims
from raven_reliability.client.connection import BAD_INPUT, Client, Refused
from raven_reliability.client.messages import Attachment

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
    client: Client, channel: str, send: Send, *, concurrency: int = 16, stop: asyncio.Event | None = None
) -> None:
    """Call `send` for each message. Returning None means sent; raising, or running out of time, means unknown."""

    async def attempt(claim: dict[str, Any]) -> None:
        path = f"/attempts/{claim['id']}"
        try:
            started = await client.call("POST", f"{path}/start")
            outcome = await _send(send, _outgoing(claim), started["expires_in"])
            await _report(client, f"{path}/result", outcome)
        except Refused as refusal:
            # 409: the claim has lapsed, and the message will be offered again. 404: a newer draft has replaced it.
            if refusal.status not in (404, 409):
                raise

    await serve_claims(client, [Source("/attempts", {"channel": channel}, attempt)], concurrency, stop)


def _outgoing(claim: dict[str, Any]) -> Outgoing:
    values = claim["data"] | claim
    return Outgoing(**{name: values[name] for name in Outgoing.__dataclass_fields__ if name in values})


async def _send(send: Send, message: Outgoing, seconds: float) -> Outcome:
    try:
        async with asyncio.timeout(seconds):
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
