"""Tell an agent to stop work that goes on elsewhere. The wish is a row, so it outlives a restart and a retry."""

from datetime import datetime

from django.conf import settings

from outbox.base.backoff import Backoff
from outbox.db import clock
from outbox.db.batch import Batch
from turns.models import RemoteCancel, Turn

MAX_TRIES = 12  # they span over half an hour
BETWEEN_TRIES = Backoff(1, 1024, jitter=0)
TRY_SECONDS = 30
AT_ONCE = 25


def request(batch: Batch, turn: Turn) -> None:
    runner = settings.AGENTS.get(turn.agent)
    if runner and runner.cancels and turn.handle is not None:
        batch.add(RemoteCancel(turn_id=turn.id, agent=turn.agent, handle=turn.handle, due_at=batch.now))


def claim(now: datetime) -> list[RemoteCancel]:
    """Each try is counted before it is made, and falls due again by itself if its worker dies."""
    due = list(RemoteCancel.objects.filter(due_at__lte=now).order_by("due_at")[:AT_ONCE])
    claimed = []
    for cancel in due:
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
