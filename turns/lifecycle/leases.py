"""Find, extend and close leases."""

from collections.abc import Collection
from datetime import datetime

from django.conf import settings
from django.db.models import QuerySet

from outbox.db import clock
from outbox.db.batch import Batch
from outbox.db.isolation import update_unlocked
from turns.models import Lease, Turn


def open_leases() -> QuerySet[Lease]:
    return Lease.objects.filter(expires_at__isnull=False)


def renew(holder: str, now: datetime, but_not: Collection[str] = ()) -> None:
    """Extend the holder's open leases, lapsed or not. The filter has no join, so PostgreSQL rechecks it."""
    theirs = open_leases().filter(holder=holder).exclude(id__in=but_not)
    update_unlocked(theirs, expires_at=clock.after(now, settings.LEASE_SECONDS))


def await_reports(leases: QuerySet[Lease], until: datetime) -> None:
    """These runs may have finished in time, unheard. Let no deadline end them before `until`."""
    update_unlocked(leases.filter(turn__deadline_at__lt=until), report_by=until)


def close_lease(batch: Batch, lease: Lease, outcome: str, code: str = "") -> None:
    lease.outcome, lease.code, lease.closed_at, lease.expires_at = outcome, code, batch.now, None


def open_lease_of(batch: Batch, turn: Turn) -> Lease | None:
    """A turn that is asking has one only if it asked in mid-run."""
    if turn.phase == Turn.Phase.RUNNING or (turn.phase == Turn.Phase.ASKING and "key" in (turn.question_rules or {})):
        found = batch.load(Lease.objects.filter(turn=turn, expires_at__isnull=False))
        return next((lease for lease in found if not lease.closed_at), None)
    return None


def close_open_lease(batch: Batch, turn: Turn, outcome: str) -> None:
    if lease := open_lease_of(batch, turn):
        close_lease(batch, lease, outcome)
