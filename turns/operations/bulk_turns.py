"""An operator's actions on many turns, and the resuming of channels."""

from collections.abc import Callable

from django.db.models import Case, F, Q, When

from outbox.base.errors import WrongState
from outbox.db.batch import Batch
from outbox.db.isolation import within_size
from outbox.db.sql import OctetLength
from outbox.db.transitions import transition
from outbox.operations.bulk import PLACE, Action, Results, refusal_of
from outbox.operations.bulk_deliveries import ChannelAction
from outbox.operations.deliveries import set_paused
from turns.lifecycle.locking import lock_turns
from turns.lifecycle.states import CAN_RETRY
from turns.models import BackupStamp, Turn
from turns.operations.retry_and_cancel import cancel_locked, retry_locked


class TurnAction(Action):
    model, age, position = Turn, "accepted_at", PLACE
    state = Case(When(state=Turn.State.AWAITING_CONFIRMATION, then=F("reason")), default=F("state"))
    version = ("runs", "delivery__abandoned")
    change_locked: Callable[[Batch, Turn], object]

    def change_all(self, keys: list[str]) -> Results:
        """As many turns share a transition as fit in memory."""
        sizes = dict(Turn.objects.filter(id__in=keys).values_list("id", OctetLength("text")))
        results: Results = {}
        while some := within_size(keys[len(results) :], sizes.__getitem__):
            results |= _change_some(self, some)
        return results


@transition
def _change_some(batch: Batch, action: TurnAction, keys: list[str]) -> Results:
    return {turn.id: refusal_of(action.change_locked, batch, turn) for turn in lock_turns(batch, keys)}


class Retry(TurnAction):
    done = "Retried"
    fits = CAN_RETRY
    revives = True
    change_locked = staticmethod(retry_locked)


class Cancel(TurnAction):
    done = "Cancelled"
    fits = Q(deadline_at__isnull=False)
    from_the_back = True
    alike = (Turn.State.ACCEPTED, Turn.State.RUNNING)
    change_locked = staticmethod(cancel_locked)


class Resume(ChannelAction):
    done = "Resumed"
    fits = Q(paused=True)

    def change(self, key: str) -> None:
        if BackupStamp.objects.exists():
            raise WrongState("this database is a restored backup; run `raven-reliability recover --restored` first")
        set_paused(key, False, self.by_command)
