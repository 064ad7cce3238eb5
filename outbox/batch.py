"""One transaction: lock conversations, change their rows in memory, and write the changes together."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import cached_property, wraps
from itertools import compress
from operator import is_not
from typing import Any, Concatenate, ParamSpec, TypeVar

from django.db import InternalError, OperationalError, connection, transaction
from django.db.models import Model
from psycopg.errors import DeadlockDetected, IdleInTransactionSessionTimeout, ReadOnlySqlTransaction

from outbox import clock, rows, sql
from outbox.errors import OUTAGE
from outbox.models import Channel, Conversation

log = logging.getLogger("raven_reliability.transitions")

Row = TypeVar("Row", bound=Model)
Arguments = ParamSpec("Arguments")
Item = TypeVar("Item")
Result = TypeVar("Result")
Reconciler = Callable[["Batch", set[str]], None]

DEADLOCK_TRIES = 4


class Batch:
    """Each row is loaded once, and written only where it changed. Replace JSON values; never change them in place."""

    def __init__(self) -> None:
        self._rows: dict[type[Model], dict[Any, Any]] = defaultdict(dict)
        self._stored: dict[type[Model], dict[Any, dict[str, Any]]] = defaultdict(dict)
        self._reconcilers: dict[Reconciler, set[str]] = defaultdict(set)
        self._stirred_lanes: dict[tuple[type[Model], str], set[str]] = defaultdict(set)
        self._locked_channels: set[int] = set()
        self._events: list[tuple[str, dict[str, object]]] = []

    def lock(self, conversation_ids: Iterable[str], *, skip_locked: bool = False) -> set[str]:
        """Lock first, and read state afterwards: PostgreSQL does not recheck a joined filter after waiting."""
        condition = f"id = ANY(%s) ORDER BY id FOR UPDATE{' SKIP LOCKED' if skip_locked else ''}"
        return {row.id for row in self.select(Conversation, condition, list(conversation_ids))}

    def lock_rows(self, model: type[Row], ids: Sequence[str]) -> list[Row]:
        """Lock the conversations that these rows belong to, and then read the rows."""
        theirs = f"SELECT conversation_id FROM {model._meta.db_table} WHERE id = ANY(%s)"
        self.select(Conversation, f"id = ANY(ARRAY({theirs})) ORDER BY id FOR UPDATE", list(ids))
        self.fetch(model, ids)
        return [self.get(model, pk) for pk in ids]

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

    def reconcile(self, reconciler: Reconciler, pk: str) -> None:
        """Have `reconciler` called once before the last write, with every id named for it. It may name no more."""
        self._reconcilers[reconciler].add(pk)

    def promote_head(self, model: type[Model], waiting: str, conversation_id: str) -> None:
        """After the last write, make the first row in this lane due if its state is `waiting`."""
        self._stirred_lanes[model, waiting].add(conversation_id)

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
        for reconciler, ids in self._reconcilers.items():
            reconciler(self, ids)
        self.flush()
        for (model, waiting), conversation_ids in self._stirred_lanes.items():
            rows.promote_heads(model, waiting, conversation_ids, self.now)
        transaction.on_commit(self._log)

    def _log(self) -> None:
        if self._events:
            log.info("transitions", extra={"events": self._events})  # a line for each, in one write


def transition(change: Callable[Concatenate[Batch, Arguments], Result]) -> Callable[Arguments, Result]:
    """Run `change` in a transaction of its own. It returns only after a confirmed commit."""

    @wraps(change)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        tries_left = DEADLOCK_TRIES
        while True:
            try:
                with transaction.atomic():
                    batch = Batch()
                    result = change(batch, *args, **kwargs)
                    batch.close()
                return result
            except InternalError as error:
                if isinstance(error.__cause__, IdleInTransactionSessionTimeout | ReadOnlySqlTransaction):
                    raise OperationalError("the database ended or refused the transaction") from error
                raise
            except OperationalError as error:
                tries_left -= 1
                if not (tries_left and isinstance(error.__cause__, DeadlockDetected)):
                    raise

    return run


def together_or_singly(
    change: Callable[[list[Item]], list[Result]], items: list[Item], on_failure: Callable[[Item], None] | None = None
) -> list[Result]:
    """Retry a failed batch row by row, so that one bad row cannot stall the rest. An outage is the caller's."""
    if not items:
        return []
    try:
        return change(items)
    except OUTAGE:
        raise
    except Exception:
        if len(items) == 1:
            log.exception("transition.failed")
            if on_failure:
                on_failure(items[0])
            return []
    return [result for item in items for result in together_or_singly(change, [item], on_failure)]
