"""The one clock that every host agrees on, and how long to wait after a failure."""

import random
from datetime import datetime, timedelta

from django.db import connection
from django.utils import timezone

from outbox.db import sql

SHORTEST_WAIT_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 60.0


def now() -> datetime:
    """Read the database's clock. SQLite's is this host's."""
    if connection.vendor == "sqlite":
        return timezone.now()
    instant: datetime = sql.run("SELECT clock_timestamp()")[0][0]
    return instant


def after(instant: datetime, seconds: float) -> datetime:
    return instant + timedelta(seconds=seconds)


def back_off(failing_since: datetime, instant: datetime, longest: float = LONGEST_WAIT_SECONDS) -> datetime:
    """When to try again. Waits grow with the outage, so its end is noticed within a third of its length."""
    wait = min(max((instant - failing_since).total_seconds() / 3, SHORTEST_WAIT_SECONDS), longest)
    return after(instant, wait * random.uniform(0.7, 1))


def doubled_wait(tries: int) -> float:
    """The seconds to wait after this many tries, where each try has a cost, such as a repeat in a chat."""
    return SHORTEST_WAIT_SECONDS * 2.0 ** min(tries, 24) * random.uniform(0.7, 1)
