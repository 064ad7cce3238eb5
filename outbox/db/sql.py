"""Run SQL that is written out. For the statements that every turn passes through, the ORM costs more than the database.

Each app keeps those in its `queries.py`.
"""

import json
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import psycopg
from django.db import DEFAULT_DB_ALIAS, connection, connections
from django.db.models import Func, IntegerField
from psycopg.adapt import Buffer, Loader
from pydantic_core import from_json

PARAMETER = re.compile(r"(?<!:):([a-z_]+)")


@dataclass(frozen=True)
class Dialect:
    """The few things that the two databases write differently."""

    in_list: Callable[[str], str]  # of a parameter that is a list of ids or codes, so that the text stays the same
    in_rows: Callable[[str], str]  # of a subquery, which must run first
    bytes_in: Callable[[str], str]  # of a text
    locking: Callable[[str], str]  # on SQLite, a transaction holds the whole database


DIALECTS = {
    "postgresql": Dialect("= ANY({})".format, "= ANY(ARRAY({}))".format, "octet_length({})".format, str),
    "sqlite": Dialect(
        "IN (SELECT value FROM json_each({}))".format, "IN ({})".format, "length(CAST({} AS BLOB))".format, lambda _: ""
    ),
}


class Query:
    """A statement for both databases. Its parameters are written `:name`."""

    def __init__(self, write: Callable[[Dialect], str]) -> None:
        written = {vendor: write(dialect) for vendor, dialect in DIALECTS.items()}
        self._forms = {vendor: (PARAMETER.sub("%s", text), PARAMETER.findall(text)) for vendor, text in written.items()}

    def __call__(self, **values: Any) -> list[tuple[Any, ...]]:
        statement, names = self._forms[connection.vendor]
        return run(statement, *[values[name] for name in names])


class _Thread(threading.local):
    is_hot = False


this_thread = _Thread()


def use_for_hot_paths() -> None:
    """Call on a thread that does little else. On PostgreSQL, its statements are planned once, for a queue's needs."""
    this_thread.is_hot = True


def run(statement: str, *values: Any) -> list[tuple[Any, ...]]:
    database = connections[DEFAULT_DB_ALIAS]
    if database.connection is None:
        database.ensure_connection()
    # `database.cursor()` would cost a third of a small statement. On PostgreSQL, it also quotes each value into the
    # text, and reads results as text.
    wrap: Callable[[Any], Any] = database.make_debug_cursor if database.queries_logged else database.make_cursor
    if database.vendor == "sqlite":
        with wrap(database.create_cursor()) as cursor:
            cursor.execute(statement, [sqlite_value(value) for value in values])
            return list(cursor.fetchall())
    binary = _BinaryCursor(database.connection)
    wrap(binary).execute(statement, [_array(value) if isinstance(value, list) else value for value in values])
    return binary.fetchall() if binary.rownumber is not None else []


def _array(ids: list[str]) -> str:
    """psycopg would inspect each element in Python. JSON escapes quotes and backslashes as an array does."""
    return "{" + json.dumps(ids)[1:-1] + "}"


def sqlite_value(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat(" ")[: -len("+00:00")]  # as Django stores UTC
    return json.dumps(value) if isinstance(value, list) else value


class _BinaryCursor(psycopg.Cursor[Any]):
    def execute(self, query: Any, params: Any = None, **_: Any) -> Any:
        # A prepared statement keeps its plan, so one that was planned for the admin must not be kept for the API.
        return super().execute(query, params, prepare=this_thread.is_hot, binary=True)


class _JsonbLoader(Loader):
    format = psycopg.pq.Format.BINARY

    def load(self, data: Buffer) -> Any:
        return from_json(bytes(data[1:]))  # the first byte is the format's version


psycopg.adapters.register_loader("jsonb", _JsonbLoader)


class OctetLength(Func):
    """`Dialect.bytes_in`, for the ORM."""

    output_field = IntegerField()

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **context: Any) -> Any:
        return super().as_sql(compiler, connection, template=DIALECTS[connection.vendor].bytes_in("%(expressions)s"))
