"""The unit of work: lock conversations, change their rows in memory, and write the changes together."""

import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, TypeVar

from django.db import connection, transaction

from outbox.db import clock, queries, writing
from outbox.db.rows import Model, Names, Table
from outbox.db.tracking import Misuse, Tracked
from outbox.models import Channel, Conversation

log = logging.getLogger("raven_reliability.transitions")

Result = TypeVar("Result")
Reconciler = Callable[["Batch", set[str]], None]


class Unprepared(Exception):
    def __init__(self, key: Hashable, compute: Callable[[], Any]) -> None:
        self.key, self.compute = key, compute


class Batch:
    """Each row is loaded once, and written only where it changed. It must be changed under its conversation's lock."""

    def __init__(self, prepared: dict[Hashable, Any], skip_locked: bool) -> None:
        self._prepared, self._skip_locked = prepared, skip_locked
        self.wakes_others = True  # a transition that leaves nobody new work clears it
        self._tracked: dict[type[Any], Tracked[Any]] = {}
        self._locked: set[str] = set()
        self._locked_channels: set[int] = set()
        self.whole: set[str] = set()  # rows whose dependants are all held, so that no query need look for them again
        self._before_write: dict[Reconciler, set[str]] = defaultdict(set)
        self._after_write: dict[Reconciler, set[str]] = defaultdict(set)
        self._events: list[tuple[str, dict[str, object]]] = []

    def lock(self, conversation_ids: Iterable[str], *, skip_locked: bool | None = None) -> set[str]:
        """Lock first, and read state afterwards: PostgreSQL does not recheck a joined filter after waiting.

        Returns those that it locked. By default it skips others' locks only while `serving_many`.
        """
        skip = self._skip_locked if skip_locked is None else skip_locked
        return self._hold_locked(queries.lock_conversations(None, skip)(ids=list(conversation_ids)))

    def lock_rows(self, model: type[Model], ids: Sequence[str]) -> list[Model]:
        """Lock the conversations that these rows belong to, and then read the rows, but for any that were skipped."""
        locked = self._hold_locked(queries.lock_conversations(model, self._skip_locked)(ids=list(ids)))
        self.fetch(model, ids)
        return [row for pk in ids if (row := self.get(model, pk)).__dict__["conversation_id"] in locked]

    def _hold_locked(self, conversations: list[Conversation]) -> set[str]:
        ids, tracked = {conversation.id for conversation in conversations}, self._of(Conversation)
        if not tracked.rows.keys().isdisjoint(ids - self._locked):
            raise Misuse("a conversation was read before it was locked, and may be out of date")
        tracked.hold(conversations)
        self._locked |= ids
        return ids

    def has_locked(self, conversation_id: str) -> bool:
        return conversation_id in self._locked

    def lock_channel(self, pk: int) -> Channel:
        """`channels` is read without a lock. Call this before changing one."""
        channel = self.channels[pk]
        if pk not in self._locked_channels:
            self._locked_channels.add(pk)
            (fresh,) = queries.LOCK_CHANNEL(id=pk)
            channel.__dict__ = fresh.__dict__
            self._of(Channel).note_stored(channel)
        return channel

    def advisory_lock(self, subject: str) -> None:
        """Wait for other transactions about `subject`. On SQLite, only one transaction runs at a time anyway."""
        if connection.vendor == "postgresql":
            queries.ADVISORY_LOCK(subject=subject)

    def try_advisory_lock(self, subject: str) -> bool:
        """`advisory_lock`, but False instead of waiting."""
        return connection.vendor == "sqlite" or bool(queries.TRY_ADVISORY_LOCK(subject=subject)[0][0])

    def prepare(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Do slow work that needs no database while nothing is locked: the transition rolls back, and begins again."""
        if key not in self._prepared:
            raise Unprepared(key, compute)
        result: Result = self._prepared[key]
        return result

    @cached_property
    def now(self) -> datetime:
        """Read once, at first use, which must come after locking."""
        return clock.now()

    @cached_property
    def channels(self) -> dict[int, Channel]:
        return {channel.id: channel for channel in self.load(queries.ALL_CHANNELS())}

    def load(self, found: Iterable[Model]) -> list[Model]:
        """Hold the rows that a query found."""
        rows = list(found)
        return self._of(type(rows[0])).hold(rows) if rows else []

    def fetch(self, model: type[Model], ids: Iterable[str]) -> None:
        """Load many rows at once, ahead of `get`."""
        if missing := set(ids).difference(self._of(model).rows):
            self.load(queries.by_ids(model)(ids=list(missing)))

    def get(self, model: type[Model], pk: str) -> Model:
        try:
            row: Model = self._tracked[model].rows[pk]
        except KeyError:
            self.fetch(model, [pk])
            return self._of(model).rows[pk]
        return row

    def peek(self, model: type[Model], pk: str) -> Model | None:
        """After a `fetch` of a row that may not exist."""
        return self._of(model).rows.get(pk)

    def held(self, model: type[Model]) -> list[Model]:
        """The rows that were loaded or added. Until a flush, a query sees them as they were."""
        return list(self._of(model).rows.values())

    def add(self, row: Model) -> Model:
        """Insert a new row. Give it its foreign keys by their ids."""
        self._of(type(row)).rows[row.__dict__["id"]] = row
        return row

    def _of(self, model: type[Model]) -> Tracked[Model]:
        if model not in self._tracked:
            self._tracked[model] = Tracked(model)
        return self._tracked[model]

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
        for row in self._write():
            self._tracked[type(row)].note_stored(row)

    def reconcile(self) -> None:
        """Make the calls that were left for `before_write`."""
        for reconciler, ids in self._before_write.items():
            reconciler(self, ids)
        self._before_write.clear()

    def close(self) -> None:
        self.reconcile()
        self._write()
        for reconciler, ids in self._after_write.items():
            reconciler(self, ids)
        transaction.on_commit(self._log)

    def _write(self) -> list[Any]:
        added: dict[Table, list[Any]] = defaultdict(list)
        changed: dict[tuple[Table, Names], list[Any]] = defaultdict(list)
        written = []
        for model, tracked in self._tracked.items():
            owner = "id" if model in (Conversation, Channel) else "conversation_id"
            locked = self._locked_channels if model is Channel else self._locked
            for row, names in tracked.changes():
                if hasattr(model, owner) and getattr(row, owner) not in locked:
                    raise Misuse(f"a {model.__name__} was changed without its lock")
                (added[model] if names is None else changed[model, names]).append(row)
                written.append(row)
        if written:
            writing.write(changed, added, announce=self.wakes_others)
        return written

    def _log(self) -> None:
        if self._events:
            log.info("transitions", extra={"events": self._events})  # a line for each, in one write
