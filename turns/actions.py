"""An operator's actions on many turns."""

from dataclasses import replace

from django.db.models import Q

from outbox.actions import Action
from outbox.errors import WrongState
from outbox.operations import set_paused
from turns.chat_commands import FITTING
from turns.models import BackupStamp, Turn
from turns.operations import cancel_turn, retry_turn


def _retry(turn_id: str, runs: int) -> None:
    if not retry_turn(turn_id, runs)[1]:
        raise WrongState("someone else has just retried it")


def _cancel(turn_id: str, runs: int) -> None:
    if not cancel_turn(turn_id, runs)[1]:
        raise WrongState("someone else has just cancelled or retried it")


def _resume(channel: str) -> None:
    if BackupStamp.objects.exists():
        raise WrongState("this database is a restored backup; run `raven-reliability recover --restored` first")
    set_paused(channel, False)


RETRY = Action("Retried", FITTING["retry"], ("id", "runs"), "accepted_at", _retry)
# For a filter that names no id, state or reason: someone stopped the cancelled ones on purpose.
BROAD_RETRY = replace(RETRY, fits=RETRY.fits & ~Q(state=Turn.State.CANCELLED))
# Newest first, or each cancel would let the turn behind it start.
CANCEL = Action("Cancelled", Q(deadline_at__isnull=False), ("id", "runs"), "-accepted_at", _cancel)
RESUME = Action("Resumed", Q(paused=True), ("name",), "name", _resume)
