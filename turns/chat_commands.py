"""`/status`, `/stop` and `/retry`. They skip the lane, and act on their sender's latest fitting turn."""

import re

from django.conf import settings
from django.db.models import Q

from outbox.batch import Batch
from turns import endings
from turns.models import INTERRUPTED, Turn

# `!` as well, since Slack swallows a leading slash.
COMMAND = re.compile(r"\s*[/!](status|stop|retry)\s*", re.IGNORECASE | re.ASCII)

FITTING = {
    "status": Q(),
    "stop": Q(ended_at=None),
    "retry": Q(state__in=[Turn.State.FAILED, Turn.State.CANCELLED], delivery__erased=False)
    | Q(state=Turn.State.AWAITING_CONFIRMATION, reason=INTERRUPTED),
}


def command_in(text: str) -> str | None:
    match = COMMAND.fullmatch(text)
    return match[1].lower() if match else None


def obey(batch: Batch, command: str, conversation_id: str, sender: str) -> str:
    """Carry out a command, and return what to answer."""
    notices = settings.NOTICES
    batch.flush()
    theirs = Turn.objects.filter(conversation=conversation_id, sender=sender, for_agent=True)
    turn = next(iter(batch.load(theirs.filter(FITTING[command]).order_by("-number")[:1])), None)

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
