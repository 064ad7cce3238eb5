"""`/status`: how the latest request stands, and any other that is unfinished, interrupted or undelivered."""

from django.conf import settings
from django.db.models import Q

from outbox.db.batch import Batch
from outbox.models import Message
from turns.intake.commands.reach import Reach, load
from turns.intake.commands.retry import WORDS
from turns.lifecycle.quoting import quoted
from turns.models import Turn

MOST_LINES = 10
OPEN = {"accepted", "running", "question", "interrupted", "sending", "undelivered"}


def status(batch: Batch, reach: Reach) -> str:
    notices = settings.NOTICES
    if not (latest := next(iter(load(batch, reach.own(), 1)), None)):
        return str(notices.status_none)
    unsettled = reach.own().filter(Q(ended_at=None) | Q(delivery__state__in=["pending", "failed"]))
    standings = [(turn, _standing(turn, reach)) for turn in load(batch, unsettled.exclude(id=latest.id))]
    others = [(turn, standing) for turn, standing in standings if standing in OPEN]

    lines = [notices.status(standing := _standing(latest, reach), latest.reason)]
    lines += [notices.earlier(standing, quoted(batch, [turn])) for turn, standing in others[:MOST_LINES]]
    if len(others) > MOST_LINES:
        lines.append("…")
    if "resend" in reach.transport.commands and "undelivered" in (standing, *(word for _, word in others)):
        lines.append(notices.resend_hint)
    return "\n\n".join(lines)


def _standing(turn: Turn, reach: Reach) -> str:
    if turn.state == Turn.State.AWAITING_CONFIRMATION:
        return turn.reason
    if turn.state == Turn.State.COMPLETED:
        words = Message.objects.filter(delivery=turn.delivery_id, type__in=WORDS)
        if words.filter(state=Message.State.FAILED).exists():
            return "undelivered"
        # In the same conversation, the reply goes out before this answer does.
        if turn.conversation_id != reach.conversation_id and words.filter(queued_at__isnull=False).exists():
            return "sending"
    return turn.state
