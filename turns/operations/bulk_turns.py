"""An operator's actions on many turns, and the resuming of channels."""

from django.db.models import Case, F, Q, When

from outbox.base.errors import WrongState
from outbox.operations.bulk import PLACE, Action
from outbox.operations.bulk_deliveries import ChannelAction
from outbox.operations.deliveries import set_paused
from turns.lifecycle.states import CAN_RETRY
from turns.models import BackupStamp, Turn
from turns.operations.retry_and_cancel import cancel_turn, retry_turn


class TurnAction(Action):
    model, age, position = Turn, "accepted_at", PLACE
    state = Case(When(state=Turn.State.AWAITING_CONFIRMATION, then=F("reason")), default=F("state"))
    version = ("runs", "delivery__abandoned")


class Retry(TurnAction):
    done = "Retried"
    fits = CAN_RETRY
    revives = True

    def change(self, key: str) -> None:
        retry_turn(key, _runs(key))


class Cancel(TurnAction):
    done = "Cancelled"
    fits = Q(deadline_at__isnull=False)
    from_the_back = True
    alike = (Turn.State.ACCEPTED, Turn.State.RUNNING)

    def change(self, key: str) -> None:
        cancel_turn(key, _runs(key))


class Resume(ChannelAction):
    done = "Resumed"
    fits = Q(paused=True)

    def change(self, key: str) -> None:
        if BackupStamp.objects.exists():
            raise WrongState("this database is a restored backup; run `raven-reliability recover --restored` first")
        set_paused(key, False, self.by_command)


def _runs(turn_id: str) -> int:
    return Turn.objects.values_list("runs", flat=True).get(id=turn_id)
