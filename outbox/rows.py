"""Write many rows of a model in one statement. `bulk_update` builds a CASE per value, which costs far more."""

import json
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from django.db import connection, models


def insert(model: type[models.Model], rows: Sequence[models.Model]) -> None:
    names = _columns(model)
    table, columns = model._meta.db_table, ", ".join(f'"{name}"' for name in names)
    if connection.vendor == "postgresql":
        _send_as_json(f"INSERT INTO {table} ({columns}) SELECT {columns} FROM {_recordset(table)}", names, rows)
    else:
        _send_each(f"INSERT INTO {table} ({columns}) VALUES ({', '.join('?' * len(names))})", model, names, rows)


def update(model: type[models.Model], names: tuple[str, ...], rows: Sequence[models.Model]) -> None:
    table = model._meta.db_table
    if connection.vendor == "postgresql":
        changes = ", ".join(f'"{name}" = changed."{name}"' for name in names)
        source = f"{_recordset(table)} changed WHERE {table}.id = changed.id"
        _send_as_json(f"UPDATE {table} SET {changes} FROM {source}", (*names, "id"), rows)
    else:
        changes = ", ".join(f'"{name}" = ?' for name in names)
        _send_each(f"UPDATE {table} SET {changes} WHERE id = ?", model, (*names, "id"), rows)


def _recordset(table: str) -> str:
    return f"json_populate_recordset(NULL::{table}, %s)"


def _send_as_json(statement: str, names: tuple[str, ...], rows: Sequence[models.Model]) -> None:
    records = [{name: row.__dict__[name] for name in names} for row in rows]
    with connection.cursor() as cursor:
        cursor.execute(statement, [json.dumps(records, default=str, ensure_ascii=False)])


def _send_each(statement: str, model: type[models.Model], names: tuple[str, ...], rows: Sequence[models.Model]) -> None:
    values = [[row.__dict__[name] for name in names] for row in rows]
    for position, name in enumerate(names):
        if adapt := _sqlite_adapter(model, name):
            for record in values:
                if record[position] is not None:
                    record[position] = adapt(record[position])
    with connection.cursor() as cursor:
        cursor.executemany(statement.replace("?", "%s"), values)


@cache
def _columns(model: type[models.Model]) -> tuple[str, ...]:
    return tuple(field.attname for field in model._meta.concrete_fields)


@cache
def _sqlite_adapter(model: type[models.Model], name: str) -> Callable[[Any], Any] | None:
    field = model._meta.get_field(name)
    if isinstance(field, models.JSONField):
        return json.dumps
    if isinstance(field, models.DateTimeField):
        return lambda instant: str(instant.replace(tzinfo=None))  # as Django stores UTC
    return None
