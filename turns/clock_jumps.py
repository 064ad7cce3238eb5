"""Make good a step of the clock, by moving the timers that the old clock set."""

from datetime import datetime, timedelta
from typing import Any

from django.db.models import F, QuerySet

from outbox.holds import THROTTLES
from outbox.models import Attempt, Channel, Conversation, Message
from turns.models import Turn


def shift_timers(jump: timedelta, now: datetime) -> None:
    """Rows written since the jump, in the moment before it was noticed, keep their deadlines."""

    def shift(rows: QuerySet[Any], column: str) -> None:
        rows.filter(**{f"{column}__isnull": False}).update(**{column: F(column) + jump})

    if jump > timedelta():
        # Retries that now come early do no harm, and are left alone.
        shift(Turn.objects.filter(changed_at__lt=now - jump / 2), "deadline_at")
        shift(Attempt.objects.filter(claimed_at__lt=now - jump / 2), "expires_at")
        return
    shift(Turn.objects.filter(changed_at__gt=now), "deadline_at")
    shift(Turn.objects.all(), "due_at")
    shift(Attempt.objects.filter(claimed_at__gt=now), "expires_at")
    shift(Message.objects.all(), "due_at")
    shift(Message.objects.filter(queued_at__isnull=False), "lands_by")
    shift(Conversation.objects.all(), "resumes_at")
    for column in ("probe_at", *THROTTLES):
        shift(Channel.objects.all(), column)
