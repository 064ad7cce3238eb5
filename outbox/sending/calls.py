"""Make one attempt on a transport: the `after_unknown` policy, the time limit, and what a network error proves."""

import asyncio
import logging
import time
from collections.abc import Awaitable
from dataclasses import replace

from aiohttp import ClientError, ClientSession
from django.conf import settings

from outbox.base.errors import NotFound
from outbox.base.files import time_limit
from outbox.base.http import NEVER_LEFT
from outbox.transport import ORDERED, AfterUnknown, MessageType, Outcome, Outgoing, Transport

log = logging.getLogger("raven_reliability.sending")


OUTCOME_UNKNOWN = "outcome_unknown"


class MarkedOutcome(Outcome):
    """Of a marked resend that our own worker made, just after the channel's probe had passed."""


def policy_for(transport: Transport, type: str, edits: bool) -> AfterUnknown:
    """A new post follows its channel's policy. An edit, a reaction, a removal or progress that fades just repeats."""
    is_placeholder = type == MessageType.PROGRESS and not transport.progress_repeat_seconds
    is_post = (type in ORDERED or is_placeholder) and not edits
    return transport.unknown_policy if is_post else "repeat"


def marked_as_repeat(message: Outgoing) -> Outgoing:
    if message.type in (MessageType.CLEAR, MessageType.CLEANUP):
        return message
    return replace(message, preface=f"{settings.NOTICES.repeat} {message.preface}")


async def make_attempt(transport: Transport, message: Outgoing, http: ClientSession, claimed_at: float) -> Outcome:
    """`claimed_at` is monotonic and from before the claim, so no request outlives its attempt."""
    policy = policy_for(transport, message.type, bool(message.target)) if message.maybe_sent else "repeat"
    seconds = settings.SEND_TIMEOUT_SECONDS / 3
    if policy == "look":
        if not (found := await _guarded(transport.find(message, http), seconds)):
            policy = "repeat"
        elif found.outcome in ("sent", "retry", "blocked"):
            return found
    if policy == "repeat":
        return await _send(transport, message, http, claimed_at)
    # Each marked resend may be one more copy in the chat, so make none on a channel that is down.
    if trouble := await probe(transport, http):
        return trouble if trouble.outcome == "retry" else Outcome(outcome="blocked", code=trouble.code)
    if message.type == MessageType.PROGRESS:
        return Outcome(outcome="rejected", code=OUTCOME_UNKNOWN)
    outcome = await _send(transport, marked_as_repeat(message), http, claimed_at)
    return MarkedOutcome(**dict(outcome)) if outcome.outcome == "unknown" else outcome


async def probe(transport: Transport, http: ClientSession) -> Outcome | None:
    return await _guarded(transport.probe(http), settings.SEND_TIMEOUT_SECONDS / 3)


async def _send(transport: Transport, message: Outgoing, http: ClientSession, claimed_at: float) -> Outcome:
    seconds_left = claimed_at + time_limit(message.file) - time.monotonic()
    if (
        time.monotonic() >= claimed_at + settings.SEND_TIMEOUT_SECONDS
    ):  # we were frozen, and someone else may have sent it by now
        return Outcome(outcome="retry", code="stalled")
    return await _guarded(transport.send(message, http), seconds_left) or Outcome(outcome="unknown")


async def _guarded(call: Awaitable[Outcome | None], seconds: float) -> Outcome | None:
    try:
        async with asyncio.timeout(seconds):
            return await call
    except NEVER_LEFT:
        return Outcome(outcome="blocked", code="unreachable")
    except NotFound:
        return Outcome(outcome="rejected", code="gone")  # its file
    except TimeoutError:
        return Outcome(outcome="unknown", code="timeout")
    except (ClientError, OSError):
        return Outcome(outcome="unknown", code="connection_lost")
    except Exception:
        log.exception("send.crashed")
        return Outcome(outcome="unknown", code="internal_error")
