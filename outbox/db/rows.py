"""Read many rows of a model in one statement, at a fraction of the ORM's cost per row."""

from collections.abc import Callable
from datetime import datetime
from functools import cache
from typing import Any, Generic, TypeVar

from django.db import DEFAULT_DB_ALIAS, connection, models
from django.db.models.base import ModelState
from pydantic_core import from_json

from outbox.db.sql import DIALECTS, Dialect, Query

Model = TypeVar("Model", bound=models.Model)
Table = type[models.Model]
Names = tuple[str, ...]


class Select(Generic[Model]):
    """A query for whole rows. `where` is all that follows that word."""

    def __init__(self, model: type[Model], where: Callable[[Dialect], str]) -> None:
        self._model, self._names = model, columns(model)
        instants = _columns_of(model, models.DateTimeField)
        # SQLite stores both as text, and an instant without its zone.
        self._from_text: dict[str, Callable[[str], Any]] = dict.fromkeys(instants, datetime.fromisoformat)
        self._from_text |= dict.fromkeys(json_columns(model), from_json)

        def write(dialect: Dialect) -> str:
            zoned = instants if dialect is DIALECTS["sqlite"] else ()
            listed = ", ".join(f'"{name}"' + " || '+00:00'" * (name in zoned) for name in self._names)
            return f"SELECT {listed} FROM {model._meta.db_table} WHERE {where(dialect)}"

        self._query = Query(write)

    def __call__(self, **values: Any) -> list[Model]:
        converters = tuple(self._from_text.items()) if connection.vendor == "sqlite" else ()
        found = []
        for record in self._query(**values):
            row = object.__new__(self._model)
            row.__dict__ = fields = dict(zip(self._names, record, strict=False))
            for name, convert in converters:
                if fields[name] is not None:
                    fields[name] = convert(fields[name])
            row._state = state = ModelState()
            state.adding, state.db = False, DEFAULT_DB_ALIAS
            found.append(row)
        return found


@cache
def columns(model: Table) -> Names:
    return _columns_of(model, models.Field)


@cache
def json_columns(model: Table) -> Names:
    return _columns_of(model, models.JSONField)


def _columns_of(model: Table, kind: type) -> Names:
    return tuple(field.attname for field in model._meta.concrete_fields if isinstance(field, kind))
