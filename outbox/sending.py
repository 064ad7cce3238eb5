"""Make one attempt on a transport: the `after_unknown` policy, the time limit, and what a network error proves."""

import asyncio
import logging
import time
from collections.abc import Awaitable
from dataclasses import replace

from aiohttp import ClientError, ClientSession
from django.conf import settings

from outbox.http import NEVER_LEFT
from outbox.transport import SPEECH, MessageType, Outcome, Outgoing, Transport

log = logging.getLogger("raven_reliability.sending")

MAX_MARKED_RESENDS = 3


def marked_as_repeat(message: Outgoing) -> Outgoing:
    if message.type in (MessageType.CLEAR, MessageType.CLEANUP):
        return message
    return replace(message, preface=f"{settings.NOTICES.repeat} {message.preface}")


async def make_attempt(transport: Transport, message: Outgoing, http: ClientSession, claimed_at: float) -> Outcome:
    """`claimed_at` is monotonic and from before the claim, so no request outlives its attempt."""
    is_post = (message.type in SPEECH or message.type == MessageType.PROGRESS) and not message.target
    if message.maybe_sent and is_post and transport.unknown_policy != "repeat":
        prepared = await _prepare_resend(transport, message, http)
        if isinstance(prepared, Outcome):
            return prepared
        message = prepared
    seconds_left = claimed_at + settings.SEND_TIMEOUT_SECONDS - time.monotonic()
    if seconds_left <= 0:  # we were frozen, and someone else may have sent it by now
        return Outcome(outcome="retry", code="stalled")
    return await _guarded(transport.send(message, http), seconds_left) or Outcome(outcome="unknown")


async def _prepare_resend(transport: Transport, message: Outgoing, http: ClientSession) -> Outgoing | Outcome:
    """Return what to send after an unknown outcome, or the outcome if nothing should be sent now."""
    seconds = settings.SEND_TIMEOUT_SECONDS / 3
    if transport.unknown_policy == "look":
        found = await _guarded(transport.find(message, http), seconds)
        if not found:
            return message
        if found.outcome in ("sent", "retry", "blocked"):
            return found
    # Marked resends are few, so spend none on a channel that is down.
    if trouble := await _guarded(transport.probe(http), seconds):
        return trouble if trouble.outcome == "retry" else Outcome(outcome="blocked", code=trouble.code)
    if message.type == MessageType.PROGRESS or message.unknowns > MAX_MARKED_RESENDS:
        return Outcome(outcome="rejected", code="outcome_unknown")
    return marked_as_repeat(message)


async def _guarded(call: Awaitable[Outcome | None], seconds: float) -> Outcome | None:
    try:
        async with asyncio.timeout(seconds):
            return await call
    except NEVER_LEFT:
        return Outcome(outcome="blocked", code="unreachable")
    except TimeoutError:
        return Outcome(outcome="unknown", code="timeout")
    except (ClientError, OSError):
        return Outcome(outcome="unknown", code="connection_lost")
    except Exception:
        log.exception("send.crashed")
        return Outcome(outcome="unknown", code="internal_error")
