"""Run a change of state as one transaction, and decide what it does about rows that others have locked."""

import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from django.db import OperationalError, transaction

from outbox.db.batch import Batch, Unprepared
from outbox.db.outages import Locked, met_a_lock

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

PATIENCE_SECONDS = 5  # how long a caller who wants one thing goes on trying for its locks

_serving_many = ContextVar("serving_many", default=False)


class Skipped(Enum):
    """The result of an item whose conversation someone else has locked. Try it again."""

    SKIPPED = "skipped"


SKIPPED = Skipped.SKIPPED


@contextmanager
def serving_many() -> Iterator[None]:
    """For a thread that others depend on. Its transitions skip what is locked, or raise `Locked`, and never insist."""
    token = _serving_many.set(True)
    try:
        yield
    finally:
        _serving_many.reset(token)


def transition(change: Callable[Concatenate[Batch, Arguments], Result]) -> Callable[Arguments, Result]:
    """Run `change` in a transaction of its own. It returns only after a confirmed commit."""

    @wraps(change)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        began = time.monotonic()
        prepared: dict[Hashable, Any] = {}
        while True:
            try:
                with transaction.atomic():
                    batch = Batch(prepared, skip_locked=_serving_many.get())
                    result = change(batch, *args, **kwargs)
                    batch.close()
                return result
            except Unprepared as needed:
                prepared[needed.key] = needed.compute()
            except OperationalError as error:
                # COMMIT waits for locks too: those of foreign keys, and the one that orders notifications.
                if not (isinstance(error, Locked) or met_a_lock(error)):
                    raise
                if _serving_many.get() or time.monotonic() - began > PATIENCE_SECONDS:
                    raise Locked from error.__cause__

    return run
