"""`/status`, `/stop` and `/retry`. They skip the queue, and act on their sender's latest fitting turn."""

import re
from datetime import datetime

from django.conf import settings
from django.db.models import Q, QuerySet

from outbox.db import clock
from outbox.db.batch import Batch
from outbox.models import Conversation
from turns.intake import backlog
from turns.lifecycle import endings
from turns.lifecycle.states import CAN_RETRY, Phase
from turns.models import Turn

# `!` as well, since Slack swallows a leading slash.
COMMAND = re.compile(r"\s*[/!](status|stop|retry)\s*", re.IGNORECASE | re.ASCII)
RETRY_WITHIN_SECONDS = 86400

FITTING = {"status": Q(), "stop": Q(ended_at=None), "retry": CAN_RETRY}


def command_in(text: str) -> str | None:
    match = COMMAND.fullmatch(text)
    return match[1].lower() if match else None


def has_something_to_stop(batch: Batch, conversation: Conversation, sender: str) -> bool:
    batch.flush()
    unfinished = _theirs(conversation, sender).filter(FITTING["stop"])
    return unfinished.exists() or backlog.still_to_come(conversation.id, sender).exists()


def _theirs(conversation: Conversation, sender: str) -> QuerySet[Turn]:
    return Turn.objects.filter(conversation=conversation.id, sender=sender).exclude(phase=Phase.HANDLED)


def obey(batch: Batch, command: str, conversation: Conversation, sender: str) -> str:
    """Carry out a command, and return what to answer."""
    notices = settings.NOTICES
    batch.flush()
    theirs = _theirs(conversation, sender)
    fitting = FITTING[command] & _still_meant(theirs, batch.now) if command == "retry" else FITTING[command]
    turn = next(iter(batch.load(theirs.filter(fitting).order_by("-number")[:1])), None)

    if command == "stop" and backlog.stop_refused(conversation, sender) and not turn:
        return str(notices.cancelled)
    if not turn:
        nothing = {"status": notices.status_none, "stop": notices.nothing_to_stop, "retry": notices.nothing_to_retry}
        return str(nothing[command])
    if command == "stop":
        endings.cancel(batch, turn, "sender")
        return ""  # the stopped turn says so
    if command == "retry":
        if turn.agent not in settings.AGENTS:
            turn.agent = batch.channels[turn.channel_id].transport.agent
        endings.retry(batch, turn)
        return str(notices.retrying)
    waiting = turn.state == Turn.State.AWAITING_CONFIRMATION
    return str(notices.status(turn.reason if waiting else turn.state, turn.reason))


def _still_meant(theirs: QuerySet[Turn], now: datetime) -> Q:
    """A `/retry` that comes twice, or just after a late answer, must not revive something stopped long before."""
    dealt_with = (
        theirs.filter(Q(runs__gt=1) | Q(phase=Phase.COMPLETED_LATE))
        .order_by("-number")
        .values_list("number", flat=True)
    )
    recent = Q(ended_at__gt=clock.after(now, -RETRY_WITHIN_SECONDS), number__gte=dealt_with.first() or 0)
    return Q(ended_at=None) | recent
