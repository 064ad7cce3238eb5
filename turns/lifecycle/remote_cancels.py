"""Tell an agent to stop work that goes on elsewhere. The wish is a row, so it outlives a restart and a retry."""

from datetime import datetime

from django.conf import settings
from django.db.models import QuerySet

from outbox.base.backoff import Backoff
from outbox.db import clock
from outbox.db.batch import Batch
from turns.models import RemoteCancel, Turn

MAX_TRIES = 12  # they span over half an hour
BETWEEN_TRIES = Backoff(1, 1024, jitter=0)
TRY_SECONDS = 30
AT_ONCE = 25


def request(batch: Batch, turn: Turn) -> None:
    """Call before the turn's move. A pull worker that holds a lease hears through that, and needs no row."""
    if not turn.kept_policy and turn.agent not in settings.AGENTS:
        return
    left_waiting = turn.phase != Turn.Phase.RUNNING and (turn.question or turn.handle is not None)
    if left_waiting if turn.policy["pulled"] else turn.policy["cancels"] and turn.handle is not None:
        batch.add(RemoteCancel(turn_id=turn.id, agent=turn.agent, handle=turn.handle, due_at=batch.now))


def due(now: datetime) -> QuerySet[RemoteCancel]:
    return RemoteCancel.objects.filter(due_at__lte=now).order_by("due_at")


def claim(wanted: QuerySet[RemoteCancel], now: datetime, limit: int = AT_ONCE) -> list[RemoteCancel]:
    """Each try is counted before it is made, and falls due again by itself if its worker dies."""
    claimed = []
    for cancel in list(wanted[:limit]):
        unchanged = RemoteCancel.objects.filter(id=cancel.id, tries=cancel.tries)
        cancel.tries += 1
        if unchanged.update(tries=cancel.tries, due_at=clock.after(now, TRY_SECONDS)):
            claimed.append(cancel)
    return claimed


def settle(cancel: RemoteCancel, *, done: bool) -> None:
    row = RemoteCancel.objects.filter(id=cancel.id)
    if done or cancel.tries >= MAX_TRIES:
        row.delete()
    else:
        row.filter(tries=cancel.tries).update(due_at=clock.after(clock.now(), BETWEEN_TRIES.after_tries(cancel.tries)))
