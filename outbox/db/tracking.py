"""Find out what was done to the rows that a batch holds. Every change is either written or refused, never lost."""

from collections.abc import Iterable, Iterator
from itertools import compress
from operator import is_not, itemgetter
from typing import Any, Generic

from django.db import DEFAULT_DB_ALIAS
from pydantic_core import from_json, to_json

from outbox.db.rows import Model, Names, json_columns


class Misuse(RuntimeError):
    """A transition did something that a batch cannot write safely."""


class Tracked(Generic[Model]):
    """The rows of one model, each with a copy of how it is stored."""

    def __init__(self, model: type[Model]) -> None:
        self.rows: dict[Any, Model] = {}
        self._stored: dict[Any, tuple[dict[str, Any], bytes]] = {}
        self._json_names = json_columns(model)
        self._pick_json = itemgetter(*self._json_names, "id")

    def hold(self, rows: Iterable[Model]) -> list[Model]:
        """A row that is held already stays as it is, with its changes."""
        held = []
        for row in rows:
            if (pk := row.__dict__["id"]) not in self.rows:
                self.rows[pk] = row
                self.note_stored(row)
            held.append(self.rows[pk])
        return held

    def note_stored(self, row: Model) -> None:
        values = row.__dict__
        self._stored[values["id"]] = values.copy(), self._json_of(values)

    def changes(self) -> Iterator[tuple[Model, Names | None]]:
        """Each row that differs from what is stored, and in which columns. None means that it is new."""
        for pk, row in self.rows.items():
            if row._state.__dict__.get("fields_cache"):
                raise Misuse(f"a change to a row reached from a {type(row).__name__} would be lost; use `batch.get`")
            if pk not in self._stored:
                row._state.adding, row._state.db = False, DEFAULT_DB_ALIAS
                yield row, None
                continue
            values, (stored, stored_json) = row.__dict__, self._stored[pk]
            json = self._json_of(values)
            if json != stored_json or values != stored:
                names = tuple(compress(stored, map(is_not, values.values(), stored.values())))
                if json != stored_json or len(values) != len(stored):
                    names = tuple(dict.fromkeys([*names, *self._hidden_changes(values, stored, json, stored_json)]))
                yield row, names

    def _hidden_changes(self, values: dict[str, Any], stored: dict[str, Any], json: bytes, before: bytes) -> list[str]:
        """Columns that were deferred, and JSON that was changed in place. To Python, {"a": 0} equals {"a": False}."""
        pairs = zip(self._json_names, from_json(json), from_json(before), strict=False)
        return [*(values.keys() - stored.keys()), *(name for name, new, old in pairs if to_json(new) != to_json(old))]

    def _json_of(self, values: dict[str, Any]) -> bytes:
        if not self._json_names:
            return b"[]"
        try:
            return to_json(self._pick_json(values))
        except KeyError:  # one is deferred
            return to_json([*map(values.get, self._json_names), values["id"]])
