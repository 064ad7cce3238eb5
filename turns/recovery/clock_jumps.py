"""When the clock jumps, move the timers that were set before the jump by the same amount."""

from datetime import datetime, timedelta
from typing import Any

from django.db.models import F, Q, QuerySet

from outbox.models import Attempt, Channel, Conversation, Message
from outbox.sending.holds import THROTTLES
from turns.models import Lease, RemoteCancel, Turn


def shift_timers(jump: timedelta, now: datetime, unnoticed: timedelta | None) -> None:
    """The jump came at most `unnoticed` ago, if that is known. Rows written since then keep their deadlines."""

    def by_old_clock(column: str) -> Q:
        ahead = Q(**{f"{column}__gt": now})
        return ahead if unnoticed is None else ahead | Q(**{f"{column}__lt": now - unnoticed})

    def shift(rows: QuerySet[Any], *columns: str) -> None:
        rows.filter(**{f"{columns[0]}__isnull": False}).update(**{column: F(column) + jump for column in columns})

    # `changed_at` and `claimed_at` show which clock set a timer. They move with it, in case the clock jumps back again.
    shift(Turn.objects.filter(by_old_clock("changed_at")), "deadline_at", "changed_at")
    shift(Attempt.objects.filter(by_old_clock("claimed_at")), "expires_at", "claimed_at")
    shift(Message.objects.filter(by_old_clock("queued_at")), "queued_at")
    if jump > timedelta():
        return  # retries that now come early do no harm
    shift(Turn.objects.all(), "due_at")
    shift(Lease.objects.filter(expires_at__isnull=False), "report_by")
    shift(RemoteCancel.objects.all(), "due_at")
    shift(Message.objects.all(), "due_at")
    shift(Message.objects.filter(queued_at__isnull=False), "lands_by")
    shift(Conversation.objects.all(), "resumes_at")
    for column in ("probe_at", "awaits_sign_since", *THROTTLES):
        shift(Channel.objects.all(), column)
