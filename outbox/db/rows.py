"""Read and write many rows of a model in one statement, at a fraction of the ORM's cost per row."""

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import cache
from operator import itemgetter
from typing import Any, TypeVar

from django.db import DEFAULT_DB_ALIAS, connection, models
from django.db.models.base import ModelState
from pydantic_core import from_json, to_json

from outbox.db import sql
from outbox.db.wakeups import ANNOUNCE

Row = TypeVar("Row", bound=models.Model)
Table = type[models.Model]
Names = tuple[str, ...]
Rows = Sequence[models.Model]
Converters = tuple[tuple[str, Callable[[Any], Any]], ...]


def select(model: type[Row], condition: str, *values: Any) -> list[Row]:
    names, source, converters = _reader(model, connection.vendor)
    found = []
    for record in sql.run(f"{source} WHERE {condition}", *values):
        fields = dict(zip(names, record, strict=False))
        for name, convert in converters:
            if fields[name] is not None:
                fields[name] = convert(fields[name])
        found.append(_row(model, fields))
    return found


def new(model: type[Row], given: dict[str, Any]) -> Row:
    """A row for `write` to insert. Foreign keys are given by their ids."""
    constants, makers = _defaults(model)
    fields = constants | given
    if len(fields) != len(constants):
        raise TypeError(f"{model.__name__} has no column {min(given.keys() - constants.keys())}")
    for name, make in makers:
        if name not in given:
            fields[name] = make()
    return _row(model, fields)


def _row(model: type[Row], fields: dict[str, Any]) -> Row:
    row = object.__new__(model)
    row.__dict__ = fields
    row._state = state = ModelState()
    state.adding, state.db = False, DEFAULT_DB_ALIAS
    return row


def write(changed: Mapping[tuple[Table, Names], Rows], added: Mapping[Table, Rows]) -> None:
    """Update the named columns of some rows, insert others, and tell whoever waits."""
    if connection.vendor == "sqlite":
        for (model, names), group in changed.items():
            _send_each(_sqlite_update(model, names), model, (*names, "id"), group)
        for model, group in added.items():
            _send_each(_sqlite_insert(model), model, _columns(model), group)
        return
    # One statement, since a round trip costs more than a row. Its parts run in no set order, so no batch may
    # free a unique slot and fill it again.
    parts = [(_postgresql_update(*key), _as_json((*key[1], "id"), group)) for key, group in changed.items()]
    parts += [(_postgresql_insert(model), _as_json(_columns(model), group)) for model, group in added.items()]
    writes = ", ".join(f"part{number} AS ({statement})" for number, (statement, _) in enumerate(parts))
    sql.run(f"WITH {writes} SELECT {ANNOUNCE}", *(records for _, records in parts))


@cache
def _sqlite_update(model: Table, names: Names) -> str:
    changes = ", ".join(f'"{name}" = %s' for name in names)
    return f"UPDATE {model._meta.db_table} SET {changes} WHERE id = %s"


@cache
def _sqlite_insert(model: Table) -> str:
    return f"INSERT INTO {model._meta.db_table} ({_listed(model)}) VALUES ({', '.join(['%s'] * len(_columns(model)))})"


@cache
def _postgresql_update(model: Table, names: Names) -> str:
    table, changes = model._meta.db_table, ", ".join(f'"{name}" = changed."{name}"' for name in names)
    return f"UPDATE {table} SET {changes} FROM {_recordset(table)} changed WHERE {table}.id = changed.id"


@cache
def _postgresql_insert(model: Table) -> str:
    table = model._meta.db_table
    return f"INSERT INTO {table} ({_listed(model)}) SELECT {_listed(model)} FROM {_recordset(table)}"


def _listed(model: Table) -> str:
    return ", ".join(f'"{name}"' for name in _columns(model))


def _recordset(table: str) -> str:
    return f"json_populate_recordset(NULL::{table}, %s::json)"


def _as_json(names: Names, rows: Rows) -> str:
    """A missing key reads as NULL."""
    records = [{name: value for name in names if (value := row.__dict__[name]) is not None} for row in rows]
    return to_json(records).decode()


def _send_each(statement: str, model: Table, names: Names, rows: Rows) -> None:
    pick = itemgetter(*names)
    records = [list(pick(row.__dict__)) for row in rows]
    for position, name in enumerate(names):
        if adapt := _sqlite_adapter(model, name):
            previous = adapted = None  # most instants in a batch are the same one
            for record in records:
                if (value := record[position]) is not None:
                    previous, adapted = value, adapted if value is previous else adapt(value)
                    record[position] = adapted
    with connection.cursor() as cursor:
        cursor.executemany(statement, records)


@cache
def json_columns(model: Table) -> frozenset[str]:
    return frozenset(field.attname for field in model._meta.concrete_fields if isinstance(field, models.JSONField))


@cache
def _columns(model: Table) -> Names:
    return tuple(field.attname for field in model._meta.concrete_fields)


@cache
def _defaults(model: Table) -> tuple[dict[str, Any], tuple[tuple[str, Callable[[], Any]], ...]]:
    """A value for every column, and the functions that make those which no two rows may share."""
    fields = model._meta.concrete_fields
    makers = tuple(
        (field.attname, field.default) for field in fields if field.has_default() and callable(field.default)
    )
    return {field.attname: field.get_default() for field in fields}, makers


@cache
def _reader(model: Table, vendor: str) -> tuple[Names, str, Converters]:
    columns = []
    converters: list[tuple[str, Callable[[Any], Any]]] = []
    for name in _columns(model):
        field, column = model._meta.get_field(name), f'"{name}"'
        if vendor == "sqlite" and isinstance(field, models.DateTimeField):
            column += " || '+00:00'"
            converters.append((name, datetime.fromisoformat))
        elif vendor == "sqlite" and isinstance(field, models.JSONField):
            converters.append((name, from_json))
        columns.append(column)
    return _columns(model), f"SELECT {', '.join(columns)} FROM {model._meta.db_table}", tuple(converters)


@cache
def _sqlite_adapter(model: Table, name: str) -> Callable[[Any], Any] | None:
    field = model._meta.get_field(name)
    if isinstance(field, models.JSONField):
        return json.dumps
    return sql.sqlite_value if isinstance(field, models.DateTimeField) else None
