"""An operator's actions on many deliveries or channels."""

from typing import Any

from django.conf import settings
from django.db.models import Case, OuterRef, Q, Subquery, Value, When
from django.db.models.functions import Coalesce

from outbox.base.errors import WrongState
from outbox.db.batch import Batch
from outbox.models import Channel, DeliveryRecord, Message, PauseRecord
from outbox.operations.bulk import PLACE, Action
from outbox.operations.deliveries import cancel_delivery, redeliver, restore_order, set_paused
from outbox.transport import ORDERED

State = DeliveryRecord.State


def _place_of_unsent(order: str) -> Subquery:
    ordered = Message.objects.filter(delivery=OuterRef("pk"), type__in=ORDERED)
    unsent = ordered.exclude(state__in=[Message.State.SENT, Message.State.CANCELLED])
    return Subquery(unsent.annotate(at=PLACE).order_by(order).values("at")[:1])


class DeliveryAction(Action):
    model, age = DeliveryRecord, "created_at"
    position = _place_of_unsent("at")
    # A message that is queued, or queued again, draws a new place. Each failure and withdrawal has its own instant.
    version = (_place_of_unsent("-at"), Coalesce("failed_at", "settled_at"))


class Redeliver(DeliveryAction):
    done = "Requeued"
    fits = Q(state__in=[State.FAILED, State.CANCELLED], erased=False)
    revives = True

    def change(self, key: str) -> None:
        if not DeliveryRecord.objects.filter(id=key, channel__name__in=settings.CHANNELS).exists():
            raise WrongState("its channel is no longer configured")
        redeliver(key)

    def before_commit(self, changed: list[str]) -> None:
        if len(changed) > 1:
            restore_order(changed)


class Withdraw(DeliveryAction):
    done = "Withdrew"
    fits = Q(state__in=[State.PENDING, State.FAILED])
    from_the_back = True

    def change(self, key: str) -> None:
        cancel_delivery(key)


class ChannelAction(Action):
    model, key, queue, age, position = Channel, "name", "id", "name", Value(0)
    state: Any = Case(When(paused=True, then=Value("paused")), default=Value("active"))
    version = (Subquery(PauseRecord.objects.filter(channel=OuterRef("pk")).order_by("-id").values("id")[:1]),)

    def __init__(self, *, by_command: bool = False) -> None:
        self.by_command = by_command

    def lock(self, batch: Batch, queues: list[str]) -> None:
        for queue in queues:
            batch.lock_channel(int(queue))


class Pause(ChannelAction):
    done = "Paused"
    fits = Q(paused=False)

    def change(self, key: str) -> None:
        set_paused(key, True, self.by_command)
