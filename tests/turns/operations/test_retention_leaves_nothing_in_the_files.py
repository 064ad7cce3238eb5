"""Erased text cannot be read from SQLite's files either."""

import os
import random
import re
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest
from django.core.management import CommandError
from django.db import connection

from outbox.db import wiping
from outbox.sending.outcomes import record_outcomes
from outbox.transport import Outcome
from tests.factories import IncomingFactory
from tests.harness.steps import claim, sends
from tests.turns.operations.test_commands import run
from turns.intake.accepting import accept
from turns.models import Turn
from turns.operations import retention
from turns.runners.base import Reply
from turns.runs.results import finish

pytestmark = [pytest.mark.sqlite, pytest.mark.django_db(transaction=True)]

DAY = 86400


@pytest.fixture(autouse=True)
def _new_worker(monkeypatch):
    monkeypatch.setattr(wiping, "_next_emptying_at", 0)
    monkeypatch.setattr(wiping, "_next_vacuum_at", 0)


@pytest.fixture
def converse(clock):
    """Answer messages that are past retention by the end. Rows that grow out of order are moved between pages."""

    def converse(rounds=1, repeats=20):
        chance = random.Random(1)
        for _ in range(rounds):
            texts = [f"canary{chance.getrandbits(32):08x}" * chance.randint(1, repeats) for _ in range(50)]
            accept([IncomingFactory(conversation=f"c{number}", text=text) for number, text in enumerate(texts)])
            runs = chance.sample(claim(), 50)
            finish([(claimed.lease_id, Reply(claimed.text * 2)) for claimed in runs])
            record_outcomes([(message.attempt_id, Outcome(outcome="sent")) for message in sends()])
        clock.advance(31 * DAY)

    return converse


def readable(*files):
    """The texts in the files. Another process reads them: closing a file here would drop our locks on it."""
    files = files or [f"{connection.settings_dict['NAME']}{suffix}" for suffix in ("", "-wal")]
    return set(re.findall(rb"canary[0-9a-f]{8}", subprocess.run(["cat", *files], capture_output=True).stdout))


def vacuums():
    """Each one counts as a change of the schema."""
    return connection.cursor().execute("PRAGMA schema_version").fetchone()[0]


@pytest.fixture
def _erased_by_the_first_release(converse):
    with connection.cursor() as cursor:
        cursor.execute("PRAGMA secure_delete=OFF")  # as SQLite has it, unless it was built otherwise
        cursor.execute("PRAGMA user_version=0")
        converse(repeats=1000)
        cursor.execute("UPDATE turns_turn SET text = '', reply = ''")
        cursor.execute("UPDATE outbox_message SET part = '{}'")
        cursor.execute("UPDATE outbox_deliveryrecord SET erased = TRUE")
    connection.close()
    assert len(readable()) > 25


def erase_as_a_worker():
    while retention.delete_some() + retention.erase_some():
        pass


def erase_as_the_command():
    run("purge")


@pytest.mark.parametrize("erase", [erase_as_a_worker, erase_as_the_command])
@pytest.mark.parametrize("more_days", [0, 180])
def test_no_erased_or_deleted_text_is_left_and_the_rest_is_whole(converse, clock, erase, more_days):
    converse(rounds=8)
    clock.advance(more_days * DAY)
    accept([IncomingFactory(text="canary00000000")])
    assert len(readable()) == 401

    erase()

    assert readable() == {b"canary00000000"}
    assert connection.cursor().execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_in_a_large_database_a_worker_zeroes_what_it_erases_and_leaves_the_vacuum_to_purge(converse, monkeypatch):
    monkeypatch.setattr(wiping, "LARGEST_ROUTINE_MIB", 0)
    converse(rounds=8)
    before = vacuums()

    erase_as_a_worker()
    assert (len(readable()) < 40, vacuums()) == (True, before)

    run("purge")
    assert (readable(), vacuums()) == (set(), before + 1)


def test_a_worker_rests_between_vacuums_makes_up_for_it_and_then_leaves_the_files_alone(converse, monkeypatch):
    monkeypatch.setattr(wiping, "EMPTY_EVERY_SECONDS", 0)
    monkeypatch.setattr(wiping, "REST_SECONDS_PER_MIB", DAY)
    before = vacuums()
    for _ in range(2):
        converse()
        erase_as_a_worker()
    assert vacuums() == before + 1

    for _ in range(2):
        monkeypatch.setattr(wiping, "_next_vacuum_at", 0)
        erase_as_a_worker()
    assert (readable(), vacuums()) == (set(), before + 2)


@pytest.mark.usefixtures("_erased_by_the_first_release")
def test_what_the_first_release_erased_without_zeroing_it_goes_too():
    erase_as_a_worker()

    assert readable() == set()


def test_purge_says_when_a_reader_keeps_text_in_the_files_and_the_next_one_finishes(converse):
    converse()
    with closing(sqlite3.connect(connection.settings_dict["NAME"])) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM turns_turn")
        with pytest.raises(CommandError, match="still in SQLite's files"):
            run("purge")
    assert not Turn.objects.exclude(text="").exists()

    run("purge")

    assert readable() == set()


@pytest.mark.usefixtures("_erased_by_the_first_release")
def test_a_backup_holds_no_text_that_was_erased_before_it(tmp_path):
    run("backup", tmp_path / "backup")

    assert readable(tmp_path / "backup") == set()


def test_a_worker_deletes_the_copy_from_before_an_upgrade_after_a_day_and_purge_at_once(settings, tmp_path):
    settings.HOME = tmp_path
    old, new, backup = (
        tmp_path / f"{name}.sqlite3" for name in ("db.before-migration-1", "db.before-migration-2", "b")
    )
    for file, hours in ((old, 25), (new, 23), (backup, 1000)):
        file.touch()
        os.utime(file, (time.time() - hours * 3600,) * 2)

    erase_as_a_worker()
    assert f"Would delete {new}" in run("purge", "--dry-run")
    assert set(tmp_path.iterdir()) == {new, backup}

    assert f"Deleted {new}" in run("purge")
    assert set(tmp_path.iterdir()) == {backup}
