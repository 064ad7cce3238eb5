"""Play the worker's part by hand, one transition at a time."""

from outbox.db import clock
from outbox.sending.attempts import claim_sends, ready_channels
from outbox.sending.outcomes import record_outcomes
from outbox.transport import Outcome
from turns.runners.base import Reply
from turns.runners.verbs import Emit, Renew, Start
from turns.runs import claims
from turns.runs.results import finish
from turns.runs.verbs import perform


def claim(agent="assistant", holder="holder-1", limit=100):
    return claims.claim(agent, holder, limit, clock.now())


def complete(run, text="done"):
    """Return whether the result was taken."""
    return finish([(run.lease_id, Reply(text))])[0]


def sends(channel="shop", holder="holder-1", limit=100):
    """Claim what is due on a channel."""
    now = clock.now()
    return [m for row in ready_channels(now) if row.name == channel for m in claim_sends(row, holder, limit, now)]


def report(message, outcome="sent", **details):
    return record_outcomes([(message.attempt_id, Outcome(outcome=outcome, **details))])[0]


def deliver(channel="shop"):
    """Send everything that is due, successfully. Returns (type, text) for each message."""
    said = []
    while messages := sends(channel):
        for message in messages:
            report(message)
            said.append((message.type, message.part.get("text", "")))
    return said


def fresh(row):
    return type(row).objects.get(pk=row.pk)


def perform_one(lease_id, verb):
    (answer,) = perform([(lease_id, verb)])
    if isinstance(answer, Exception):
        raise answer
    return answer


def check_in(lease_id, *, start, handle=None):
    """Returns the seconds left, or None if the turn was cancelled."""
    status = perform_one(lease_id, (Start if start else Renew)(handle=handle))
    return None if status.cancelled else status.deadline_in


def emit(lease_id, key, text, attachments=()):
    return perform_one(lease_id, Emit(key=key, text=text, attachments=attachments))
