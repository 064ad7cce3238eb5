"""Write many rows at once, at a fraction of the ORM's cost per row."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from operator import itemgetter
from typing import Any

from django.db import connection, models, transaction
from pydantic_core import to_json

from outbox.db import sql
from outbox.db.rows import Names, Table, columns
from outbox.db.wakeups import ANNOUNCE, ring_doorbells

Rows = Sequence[models.Model]
Updates = list[tuple[Table, Names, Rows]]


def write(changed: Mapping[tuple[Table, Names], Rows], added: Mapping[Table, Rows], *, announce: bool) -> None:
    """Update the named columns of some rows, insert others, and perhaps tell whoever waits.

    Rows that may leave a unique slot go first, so that a batch can close a lease and open the next.
    """
    first: Updates = []
    second: Updates = []
    for (model, names), group in changed.items():
        takes_a_slot = _slot_test(model, names)
        taking = [row for row in group if takes_a_slot(row.__dict__)]
        others = [row for row in group if not takes_a_slot(row.__dict__)] if taking else group
        first += [(model, names, others)] if others else []
        second += [(model, names, taking)] if taking else []
    (_write_sqlite if connection.vendor == "sqlite" else _write_postgresql)(first + second, added, announce)


@cache
def _slot_test(model: Table, names: Names) -> Callable[[dict[str, Any]], bool]:
    """Whether a row is in a partial unique index whose condition these columns can change."""
    conditions = [rule.condition for rule in model._meta.constraints if isinstance(rule, models.UniqueConstraint)]
    tests: list[Any] = [test for condition in conditions if condition for test in condition.children]
    tests = [(*lookup.partition("__")[::2], value) for lookup, value in tests if lookup.partition("__")[0] in names]
    if not tests:
        return lambda row: False
    return lambda row: any((row[name] is None if how == "isnull" else row[name]) == value for name, how, value in tests)


def _write_sqlite(updates: Updates, added: Mapping[Table, Rows], announce: bool) -> None:
    for model, names, group in updates:
        _send_each(_sqlite_update(model, names), model, (*names, "id"), group)
    for model, group in added.items():
        _send_each(_sqlite_insert(model), model, columns(model), group)
    if announce:
        transaction.on_commit(ring_doorbells)


def _write_postgresql(updates: Updates, added: Mapping[Table, Rows], announce: bool) -> None:
    """One statement, since a round trip costs more than a row. Each part waits for the last, by counting its rows."""
    parts = [(_postgresql_update(model, names), _as_json((*names, "id"), group)) for model, names, group in updates]
    parts += [(_postgresql_insert(model), _as_json(columns(model), group)) for model, group in added.items()]
    waits = ["", *(f"AND (SELECT count(*) FROM part{number}) >= 0" for number in range(len(parts)))]
    writes = ", ".join(f"part{n} AS ({statement} {waits[n]} RETURNING 1)" for n, (statement, _) in enumerate(parts))
    sql.run(f"WITH {writes} SELECT {ANNOUNCE if announce else 1}", *(records for _, records in parts))


@cache
def _sqlite_update(model: Table, names: Names) -> str:
    changes = ", ".join(f'"{name}" = %s' for name in names)
    return f"UPDATE {model._meta.db_table} SET {changes} WHERE id = %s"


@cache
def _sqlite_insert(model: Table) -> str:
    return f"INSERT INTO {model._meta.db_table} ({_listed(model)}) VALUES ({', '.join(['%s'] * len(columns(model)))})"


@cache
def _postgresql_update(model: Table, names: Names) -> str:
    table, changes = model._meta.db_table, ", ".join(f'"{name}" = changed."{name}"' for name in names)
    return f"UPDATE {table} SET {changes} FROM {_recordset(table)} changed WHERE {table}.id = changed.id"


@cache
def _postgresql_insert(model: Table) -> str:
    table = model._meta.db_table
    return f"INSERT INTO {table} ({_listed(model)}) SELECT {_listed(model)} FROM {_recordset(table)} WHERE TRUE"


def _listed(model: Table) -> str:
    return ", ".join(f'"{name}"' for name in columns(model))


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
def _sqlite_adapter(model: Table, name: str) -> Callable[[Any], Any] | None:
    field = model._meta.get_field(name)
    if isinstance(field, models.JSONField):
        return json.dumps
    return sql.sqlite_value if isinstance(field, models.DateTimeField) else None
