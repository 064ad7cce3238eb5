"""Keep one item's trouble to that item, when many share a transaction."""

import logging
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from django.db import transaction
from django.db.models import QuerySet

from outbox.db.outages import OUTAGE, Locked

log = logging.getLogger("raven_reliability.transitions")

Item = TypeVar("Item")
Result = TypeVar("Result")

BATCH_SIZE = 250
BATCH_CHARACTERS = 4 * 1024 * 1024  # of the text in the rows that a batch reads
LONGEST_ASIDE_SECONDS = 10


def together_or_singly(
    change: Callable[[list[Item]], list[Result]], items: list[Item], on_failure: Callable[[Item, Exception], None]
) -> list[Result]:
    """Try a failed batch again item by item. An outage is the caller's to handle.

    Each locked row costs a wait, so the items after the first such row are left untried, for the next batch.
    """
    if len(items) > 1:
        try:
            return change(items)
        except Exception as error:
            _raise_if_outage(error)
    results: list[Result] = []
    for item in items:
        try:
            results += change([item])
        except Locked as error:
            on_failure(item, error)
            break
        except Exception as error:
            _raise_if_outage(error)
            log.exception("transition.failed")
            on_failure(item, error)
    return results


def _raise_if_outage(error: Exception) -> None:
    if isinstance(error, OUTAGE) and not isinstance(error, Locked):
        raise error


def update_unlocked(rows: QuerySet[Any], **changes: Any) -> None:
    """One locked row would hold up a plain UPDATE of all the others."""
    with transaction.atomic():
        free = rows.select_for_update(skip_locked=True, of=["self"]).values("pk")
        rows.model.objects.filter(pk__in=free).update(**changes)


def within_size(items: Iterable[Item], size: Callable[[Item], int], limit: int = BATCH_CHARACTERS) -> list[Item]:
    """The first items that fit in one batch, and always at least one."""
    fitting: list[Item] = []
    for item in items:
        limit -= size(item)
        if limit < 0 and fitting:
            break
        fitting.append(item)
    return fitting


class SetAside:
    """Rows that this process could not move. It leaves them out for a while, so that others get their place."""

    def __init__(self) -> None:
        self._times: dict[str, tuple[float, float]] = {}  # since when each has been in trouble, and when to try again

    def add(self, pk: str) -> None:
        now = time.monotonic()
        since = self._times.get(pk, (now,))[0]
        self._times[pk] = since, now + min(max(now - since, 1), LONGEST_ASIDE_SECONDS)

    def ids(self) -> list[str]:
        now = time.monotonic()
        self._times = {pk: times for pk, times in self._times.copy().items() if times[1] > now - LONGEST_ASIDE_SECONDS}
        return [pk for pk, (_, until) in self._times.copy().items() if until > now]
