"""One transaction: lock conversations, change their rows in memory, and write the changes together."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from enum import Enum
from functools import cached_property, wraps
from itertools import compress
from operator import is_not
from typing import Any, Concatenate, ParamSpec, TypeVar

from django.db import OperationalError, connection, transaction
from django.db.models import Model

from outbox.base.errors import Locked, met_a_lock
from outbox.db import clock, rows, sql
from outbox.models import Channel, Conversation

log = logging.getLogger("raven_reliability.transitions")

Row = TypeVar("Row", bound=Model)
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Reconciler = Callable[["Batch", set[str]], None]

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


class _Unprepared(Exception):
    def __init__(self, key: Hashable, compute: Callable[[], Any]) -> None:
        self.key, self.compute = key, compute


class Batch:
    """Each row is loaded once, and written only where it changed. Replace JSON values; never change them in place."""

    def __init__(self, prepared: dict[Hashable, Any] | None = None) -> None:
        self._prepared = prepared or {}
        self._rows: dict[type[Model], dict[Any, Any]] = defaultdict(dict)
        self._stored: dict[type[Model], dict[Any, dict[str, Any]]] = defaultdict(dict)
        self._before_write: dict[Reconciler, set[str]] = defaultdict(set)
        self._after_write: dict[Reconciler, set[str]] = defaultdict(set)
        self._locked_channels: set[int] = set()
        self._events: list[tuple[str, dict[str, object]]] = []

    def lock(self, conversation_ids: Iterable[str], *, skip_locked: bool | None = None) -> set[str]:
        """Lock first, and read state afterwards: PostgreSQL does not recheck a joined filter after waiting.

        Returns those that it locked. By default it skips others' locks only while `serving_many`.
        """
        return self._lock("id = ANY(%s)", list(conversation_ids), skip_locked)

    def lock_rows(self, model: type[Row], ids: Sequence[str]) -> list[Row]:
        """Lock the conversations that these rows belong to, and then read the rows, but for any that were skipped."""
        theirs = f"SELECT conversation_id FROM {model._meta.db_table} WHERE id = ANY(%s)"
        locked = self._lock(f"id = ANY(ARRAY({theirs}))", list(ids), None)
        self.fetch(model, ids)
        return [row for pk in ids if (row := self.get(model, pk)).__dict__["conversation_id"] in locked]

    def _lock(self, condition: str, ids: list[str], skip_locked: bool | None) -> set[str]:
        skip = _serving_many.get() if skip_locked is None else skip_locked
        return {
            row.id
            for row in self.select(Conversation, f"{condition} ORDER BY id FOR UPDATE{' SKIP LOCKED' * skip}", ids)
        }

    def prepare(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Do slow work that needs no database while nothing is locked: the transition rolls back, and begins again."""
        if key not in self._prepared:
            raise _Unprepared(key, compute)
        result: Result = self._prepared[key]
        return result

    def take_turns_on(self, subject: str) -> None:
        """Wait for other transactions about `subject`. On SQLite, all transactions take turns already."""
        if connection.vendor == "postgresql":
            sql.run("SELECT pg_advisory_xact_lock(hashtext(%s))", subject)

    def try_turn_on(self, subject: str) -> bool:
        """`take_turns_on`, but False instead of waiting."""
        if connection.vendor == "sqlite":
            return True
        return bool(sql.run("SELECT pg_try_advisory_xact_lock(hashtext(%s))", subject)[0][0])

    def lock_channel(self, pk: int) -> Channel:
        """`channels` is read without a lock. Call this before a change that depends on what a channel holds now."""
        channel = self.channels[pk]
        if pk not in self._locked_channels:
            self._locked_channels.add(pk)
            (fresh,) = rows.select(Channel, "id = %s FOR NO KEY UPDATE", pk)
            channel.__dict__, self._stored[Channel][pk] = fresh.__dict__, fresh.__dict__.copy()
        return channel

    @cached_property
    def now(self) -> datetime:
        """Read once, at first use, which must come after locking."""
        return clock.now()

    @cached_property
    def channels(self) -> dict[int, Channel]:
        return {channel.id: channel for channel in self.select(Channel, "TRUE")}

    def load(self, query: Iterable[Row]) -> list[Row]:
        loaded = []
        for row in query:
            held, pk = self._rows[type(row)], row.__dict__["id"]
            if pk not in held:
                held[pk], self._stored[type(row)][pk] = row, row.__dict__.copy()
            loaded.append(held[pk])
        return loaded

    def select(self, model: type[Row], condition: str, *values: Any) -> list[Row]:
        """`load`, for the hot paths."""
        return self.load(rows.select(model, condition, *values))

    def fetch(self, model: type[Row], ids: Iterable[str]) -> None:
        """Load many rows at once, ahead of `get`."""
        if missing := set(ids).difference(self._rows[model]):
            self.select(model, "id = ANY(%s)", list(missing))

    def get(self, model: type[Row], pk: str) -> Row:
        held: dict[str, Row] = self._rows[model]
        if pk not in held:
            self.fetch(model, [pk])
        return held[pk]

    def held(self, model: type[Row]) -> list[Row]:
        """The rows that were loaded or added. Until a flush, a query sees them as they were."""
        return list(self._rows[model].values())

    def add(self, model: type[Row], /, **fields: Any) -> Row:
        row = rows.new(model, fields)
        self._rows[model][row.pk] = row
        return row

    def before_write(self, reconciler: Reconciler, pk: str) -> None:
        """Have `reconciler` called once before the last write, with every id named for it. It may name no more."""
        self._before_write[reconciler].add(pk)

    def after_write(self, reconciler: Reconciler, pk: str) -> None:
        """The same, after the last write, for a reconciler that runs statements of its own."""
        self._after_write[reconciler].add(pk)

    def note(self, event: str, **ids_and_codes: object) -> None:
        """Log a transition, once it is committed."""
        self._events.append((event, ids_and_codes))

    def flush(self) -> None:
        """Write what has changed, so that the next query sees it."""
        added, changed = defaultdict(list), defaultdict(list)
        for model, held in self._rows.items():
            as_stored, json_columns = self._stored[model], rows.json_columns(model)
            for pk, row in held.items():
                values, stored = row.__dict__, as_stored.get(pk)
                if stored is None:
                    added[model].append(row)
                else:
                    replaced = tuple(compress(stored, map(is_not, values.values(), stored.values())))
                    # A replaced JSON value always counts, since to Python {"a": 0} equals {"a": False}.
                    if not replaced or (json_columns.isdisjoint(replaced) and values == stored):
                        continue
                    changed[model, replaced].append(row)
                as_stored[pk] = values.copy()
        if changed or added:
            rows.write(changed, added)

    def close(self) -> None:
        for reconciler, ids in self._before_write.items():
            reconciler(self, ids)
        self.flush()
        for reconciler, ids in self._after_write.items():
            reconciler(self, ids)
        transaction.on_commit(self._log)

    def _log(self) -> None:
        if self._events:
            log.info("transitions", extra={"events": self._events})  # a line for each, in one write


def transition(change: Callable[Concatenate[Batch, Arguments], Result]) -> Callable[Arguments, Result]:
    """Run `change` in a transaction of its own. It returns only after a confirmed commit."""

    @wraps(change)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        began = time.monotonic()
        prepared: dict[Hashable, Any] = {}
        while True:
            try:
                with transaction.atomic():
                    batch = Batch(prepared)
                    result = change(batch, *args, **kwargs)
                    batch.close()
                return result
            except _Unprepared as needed:
                prepared[needed.key] = needed.compute()
            except OperationalError as error:
                # COMMIT waits for locks too: those of foreign keys, and the one that orders notifications.
                if not (isinstance(error, Locked) or met_a_lock(error)):
                    raise
                if _serving_many.get() or time.monotonic() - began > PATIENCE_SECONDS:
                    raise Locked from error.__cause__
                if getattr(connection, "pool", None):
                    connection.close()  # or those who wait for one row would use up the pool

    return run
