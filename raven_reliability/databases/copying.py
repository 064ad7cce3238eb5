"""Copy every row between this database and a SQLite file, whichever kind this one is."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from django.apps import apps
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Model, QuerySet
from django.db.utils import ConnectionHandler

from outbox.management.base import with_progress
from outbox.models import FileChunk
from turns.models import Heartbeat

Database = BaseDatabaseWrapper

ROWS_AT_ONCE = 200  # a turn can hold 2 MiB
CHUNKS_AT_ONCE = 8  # unlike turns, nearly all chunks of files are as large as they can be


@contextmanager
def opened(path: Path, mode: str) -> Iterator[Database]:
    with _connected(f"{path.absolute().as_uri()}?mode={mode}") as database:
        yield database


@contextmanager
def scratch_copy(source: Database) -> Iterator[Database]:
    """SQLite keeps a database with no name in a temporary file that is already deleted, so no kill leaves it behind."""
    with _connected("file:") as copy:
        with copy.wrap_database_errors:
            source.connection.backup(copy.connection)
        yield copy


@contextmanager
def as_default(database: Database) -> Iterator[None]:
    """Point the ORM at `database`, so that no migration or signal can reach the real one."""
    real, connections["default"] = connections["default"], database
    try:
        yield
    finally:
        connections["default"] = real


@contextmanager
def _connected(uri: str) -> Iterator[Database]:
    file = {"ENGINE": "django.db.backends.sqlite3", "NAME": uri}
    with closing(ConnectionHandler({"default": file})["default"]) as database:
        database.ensure_connection()
        database.execute_wrappers.clear()  # the turnstile is for the service's own database
        yield database


def copy_sqlite(empty_file: Path) -> None:
    """One instant of this SQLite database: only its rows, and none of the erased text that its pages may hold."""
    connections["default"].connection.execute("VACUUM INTO ?", [str(empty_file.absolute())])


def tables() -> list[type[Model]]:
    return [
        model for model in apps.get_models(include_auto_created=True) if model._meta.managed and not model._meta.proxy
    ]


def read(database: Database, query: QuerySet[Any, Any]) -> Iterator[Any]:
    """The ORM reads only from the databases in the settings, and a file is not one of them."""
    compiler = query.query.get_compiler(connection=database)
    yield from compiler.results_iter(chunked_fetch=True, chunk_size=_at_once(query.model))


def _at_once(model: type[Model]) -> int:
    return CHUNKS_AT_ONCE if model is FileChunk else ROWS_AT_ONCE


def count(database: Database, model: type[Model]) -> int:
    with database.cursor() as cursor:
        cursor.execute(f'SELECT count(*) FROM "{model._meta.db_table}"')
        return int(cursor.fetchone()[0])


def copy_rows(source: Database, target: Database, models: list[type[Model]]) -> None:
    """The caller holds a transaction on each. Heartbeats are not copied: they belong to the source's processes."""
    for model in models:
        if model is not Heartbeat:
            _copy_table(source, target, model)


def _copy_table(source: Database, target: Database, model: type[Model]) -> None:
    table, fields = model._meta.db_table, model._meta.concrete_fields
    columns = ", ".join(f'"{field.column}"' for field in fields)
    insert = f'INSERT INTO "{table}" ({columns}) VALUES ({", ".join(["%s"] * len(fields))})'
    stored = read(source, QuerySet(model).order_by().values_list(*(field.attname for field in fields)))
    rows = (
        [field.get_db_prep_save(value, target) for field, value in zip(fields, row, strict=True)]
        for row in with_progress(stored, count(source, model), table)
    )
    with target.cursor() as cursor:
        while some := list(islice(rows, _at_once(model))):
            cursor.executemany(insert, some)
