"""The one clock that every host agrees on."""

from datetime import datetime, timedelta

from django.db import connection
from django.utils import timezone

from outbox.base.backoff import Backoff
from outbox.db import sql

OUTAGE_BACKOFF = Backoff(0.5, 60)


def now() -> datetime:
    """Read the database's clock. SQLite's is this host's."""
    if connection.vendor == "sqlite":
        return timezone.now()
    instant: datetime = sql.run("SELECT clock_timestamp()")[0][0]
    return instant


def after(instant: datetime, seconds: float) -> datetime:
    return instant + timedelta(seconds=seconds)


def back_off(failing_since: datetime, instant: datetime, backoff: Backoff = OUTAGE_BACKOFF) -> datetime:
    """When to try again."""
    return after(instant, backoff.after_seconds((instant - failing_since).total_seconds()))
