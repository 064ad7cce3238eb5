"""The few statements that every turn passes through, written out: the ORM costs more to compile than they cost to run.

Write them for PostgreSQL. `= ANY(%s)` takes a list of ids or codes, so that the text is constant and prepared once.
"""

import json
import re
from datetime import datetime
from functools import cache
from typing import Any

import psycopg
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.models import Func, IntegerField
from psycopg.types.json import set_json_loads
from pydantic_core import from_json


def run(statement: str, *values: Any) -> list[tuple[Any, ...]]:
    database = connections[DEFAULT_DB_ALIAS]
    if database.vendor == "sqlite":
        with database.cursor() as cursor:
            cursor.execute(_for_sqlite(statement), [sqlite_value(value) for value in values])
            return list(cursor.fetchall())
    with database.cursor() as cursor:
        # Django's own cursor quotes each value into the text, and reads results as text.
        cursor.cursor = _PreparedCursor(database.connection)
        cursor.execute(statement, [_array(value) if isinstance(value, list) else value for value in values])
        return cursor.fetchall() if cursor.rownumber is not None else []


def _array(ids: list[str]) -> str:
    """psycopg would inspect each element in Python. JSON escapes quotes and backslashes as an array does."""
    return "{" + json.dumps(ids)[1:-1] + "}"


def sqlite_value(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat(" ")[: -len("+00:00")]  # as Django stores UTC
    return json.dumps(value) if isinstance(value, list) else value


@cache
def _for_sqlite(statement: str) -> str:
    statement = statement.replace("= ANY(%s)", "IN (SELECT value FROM json_each(%s))").replace(
        "= ANY(ARRAY(", "IN (SELECT * FROM ("
    )
    statement = re.sub(r"octet_length\(([\w.]+)\)", r"length(CAST(\1 AS BLOB))", statement)
    return statement.partition(" FOR ")[0]  # a transaction holds the whole database


class _PreparedCursor(psycopg.Cursor[Any]):
    def execute(self, query: Any, params: Any = None, **_: Any) -> Any:
        set_json_loads(from_json, self)
        return super().execute(query, params, prepare=True, binary=True)


class OctetLength(Func):
    """The bytes in a text. PostgreSQL knows them without reading it."""

    function = "octet_length"
    output_field = IntegerField()

    def as_sqlite(self, compiler: Any, connection: Any, **context: Any) -> Any:
        return self.as_sql(compiler, connection, template="length(CAST(%(expressions)s AS BLOB))", **context)
