"""Which errors mean that the database is away, and which that one row is locked."""

from django.db import InterfaceError, OperationalError
from psycopg.errors import DeadlockDetected, LockNotAvailable

# The database is down, locked or full. Whether the commit happened is unknown.
OUTAGE = (OperationalError, InterfaceError)


class Locked(OperationalError):
    """Someone else holds a row that we need. Nothing was committed, and work on other rows can go on."""


def met_a_lock(error: Exception) -> bool:
    return isinstance(error.__cause__, LockNotAvailable | DeadlockDetected)
