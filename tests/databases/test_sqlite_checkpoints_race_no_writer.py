"""Before 3.51.3, SQLite can lose commits if one connection writes while another begins a checkpoint."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from django.db import connection

from outbox.db import wal
from outbox.models import Channel
from tests.factories import TurnFactory
from turns.models import Turn

pytestmark = [pytest.mark.sqlite, pytest.mark.django_db(transaction=True)]


def file(suffix=""):
    return Path(f"{connection.settings_dict['NAME']}{suffix}")


def in_a_transaction():
    TurnFactory(text="x" * 300_000)


def in_one_statement():
    Channel.objects.update(cursor=Channel.objects.get().cursor[::-1])


@pytest.fixture(autouse=True)
def _channel():
    TurnFactory()
    Channel.objects.update(cursor="ab" * 150_000)


@pytest.fixture
def checkpoints(monkeypatch):
    """For each checkpoint that we ask for, whether another connection could have written as it began."""
    found, connect = [], sqlite3.connect

    def try_to_write(statement):
        if "wal_checkpoint" in statement:
            with closing(connect(file(), timeout=0)) as rival:
                try:
                    rival.execute("BEGIN IMMEDIATE")
                    found.append("unlocked")
                except sqlite3.OperationalError as error:
                    found.append(str(error))

    def traced(*arguments, **options):
        made = connect(*arguments, **options)
        made.set_trace_callback(try_to_write)
        return made

    monkeypatch.setattr(sqlite3, "connect", traced)
    return found


@pytest.mark.parametrize("write", [in_a_transaction, in_one_statement])
def test_the_database_file_changes_only_under_the_write_lock_and_the_log_stays_small(write, checkpoints):
    for _ in range(50):
        changed_at, before = file().stat().st_mtime_ns, len(checkpoints)
        write()
        assert file().stat().st_mtime_ns == changed_at or len(checkpoints) > before
        assert file("-wal").stat().st_size < wal.LIMIT_BYTES + 1_000_000

    assert set(checkpoints) == {"database is locked"}
    assert len(checkpoints) <= 6  # one for each time that the log fills


def test_a_long_reader_holds_up_no_write_and_the_log_shrinks_once_it_has_gone():
    with closing(sqlite3.connect(file())) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM turns_turn")
        for _ in range(30):
            in_a_transaction()
        assert file("-wal").stat().st_size > 2 * wal.LIMIT_BYTES

    in_a_transaction()

    assert file("-wal").stat().st_size == wal.LIMIT_BYTES
    assert Turn.objects.count() == 32
