"""An operator's action on many rows, for the commands and the admin. Each change is left to its transition."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.db.models import Q, QuerySet

from outbox.errors import Refused, WrongState
from outbox.models import DeliveryRecord
from outbox.operations import cancel_delivery, redeliver, set_paused

State = DeliveryRecord.State


@dataclass(frozen=True)
class Action:
    done: str  # "Retried"
    fits: Q  # the rows that it can apply to
    columns: tuple[str, ...]  # what `change` is given, starting with the id
    order: str  # oldest first, so that rows rejoin their lanes in order
    change: Callable[..., object]

    def targets(self, rows: QuerySet[Any]) -> list[tuple[Any, ...]]:
        return list(rows.filter(self.fits).order_by(self.order).values_list(*self.columns))

    def apply(self, targets: list[tuple[Any, ...]]) -> Iterator[tuple[str, Refused | None]]:
        """One short transaction for each row, so that acceptance goes on meanwhile. Yields why a row was skipped."""
        for target in targets:
            try:
                self.change(*target)
            except Refused as refusal:
                yield target[0], refusal
            else:
                yield target[0], None


def _redeliver(delivery_id: str, channel: str) -> None:
    if channel not in settings.CHANNELS:
        raise WrongState("its channel is no longer configured")
    redeliver(delivery_id)


REDELIVER = Action(
    "Requeued",
    Q(state__in=[State.FAILED, State.CANCELLED], erased=False),
    ("id", "channel__name"),
    "created_at",
    _redeliver,
)
WITHDRAW = Action("Withdrew", Q(state__in=[State.PENDING, State.FAILED]), ("id",), "created_at", cancel_delivery)
PAUSE = Action("Paused", Q(paused=False), ("name",), "name", lambda name: set_paused(name, True))
