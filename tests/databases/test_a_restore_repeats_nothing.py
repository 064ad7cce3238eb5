"""Real services, backed up, restored and moved."""

import shutil
import sqlite3
import threading
from collections import Counter
from contextlib import closing

import pytest
from django.apps import apps
from django.core.management import call_command
from django.db import connection
from django.utils import timezone

from outbox.models import Channel
from tests.factories import TurnFactory
from tests.fakes import agents
from tests.harness.configs import client
from tests.harness.service import Service
from tests.harness.steps import claim, complete, deliver
from tests.harness.waiting import until
from tests.turns.operations.test_commands import run


def config(receiver):
    return agents.table(function="risky") + receiver.config() + client("shop")


def succeed(service, *arguments):
    result = service.command(*map(str, arguments))
    assert result.returncode == 0, result.stderr
    return result.stdout


def is_quiet(service):
    busy = (
        "SELECT id FROM turns_turn WHERE place IS NOT NULL UNION SELECT id FROM outbox_message WHERE place IS NOT NULL"
    )
    return not service.rows(busy)


def test_a_backup_taken_under_load_then_restored_repeats_no_side_effect(make_service, receiver, tmp_path):
    old, file, enough = make_service(config(receiver)).start(), tmp_path / "a backup?.sqlite3", threading.Event()
    old.wait_for(old.say("ask to pay", conversation="asked"), "awaiting_confirmation", "open")
    old.say("wait running", conversation="slow"), old.say("queued", conversation="slow")

    def load():
        for number in range(3000):
            old.say(f"load {number}", conversation=f"c{number % 7}")
            if enough.wait(0.02):
                return

    (traffic := threading.Thread(target=load)).start()
    try:
        until(lambda: {"wait running", "load 5"} <= {*agents.effects(old)})
        succeed(old, "backup", file)
    finally:
        enough.set()
        traffic.join()
    old.say("yes", conversation="asked")
    agents.release(old, "wait running")
    until(lambda: is_quiet(old))
    assert {"queued", "yes"} <= {*agents.effects(old)}
    assert (
        old.rows("SELECT name FROM outbox_channel WHERE paused") == old.rows("SELECT id FROM turns_backupstamp") == []
    )
    assert "service is running" in old.command("restore", str(file)).stderr
    old.kill()

    assert file.stat().st_mode & 0o777 == 0o600
    with closing(sqlite3.connect(file)) as copy:
        assert copy.execute("PRAGMA foreign_key_check").fetchall() == []
        unfinished = {pk for (pk,) in copy.execute("SELECT id FROM turns_turn WHERE ended_at IS NULL")}
    new = make_service(config(receiver) + receiver.config("added"))
    assert "recover --restored" in succeed(new, "restore", file)
    new.start()
    assert new.rows("SELECT count(*) FROM outbox_channel WHERE paused") == [(2,)]
    succeed(new, "recover", "--restored")
    for conversation in ("asked", "slow"):
        new.wait_for(new.say(f"new {conversation}", conversation=conversation), "completed", "delivered")
    until(lambda: is_quiet(new))

    assert agents.effects(new) == ["new asked", "new slow"]
    assert {new.turn(pk)["reason"] for pk in unfinished} == {"interrupted"}
    assert unfinished == {event["data"]["turn_id"] for event in receiver.calls if event["type"] == "notice"}
    assert max(Counter(receiver.replies()).values()) == 1


def test_a_backup_put_in_place_starts_paused_and_none_is_ever_overwritten(make_service, receiver, tmp_path):
    old, file = make_service(config(receiver)).start("--only", "web"), tmp_path / "copy"
    turn = old.say("accepted")
    succeed(old, "backup", file)
    written = file.read_bytes()
    assert "overwrites nothing" in old.command("backup", str(file)).stderr
    assert file.read_bytes() == written
    old.kill()

    new = Service(tmp_path / "in place", config(receiver))
    shutil.copy(file, new.home / "db.sqlite3")
    try:
        new.start()
        assert succeed(new, "recover", "--restored", "--dry-run").startswith("Dry run: 1 turns")
        assert new.turn(turn)["state"] == "accepted"
        assert succeed(new, "recover", "--restored").startswith("Parked 1 turns")
        new.wait_for(new.say("new"), "completed", "delivered")
        assert agents.effects(new) == ["new"]
    finally:
        new.kill()


def test_a_stopped_sqlite_service_moves_with_its_work_users_and_history(make_service, receiver, tmp_path):
    old, new = Service(tmp_path / "old", config(receiver)), make_service(config(receiver))
    file, users = old.home / "db.sqlite3", "SELECT username, password FROM auth_user"
    try:
        done = old.start().say("done", message_id="m1")
        before = old.wait_for(done, "completed", "delivered")
        asked = old.say("ask to pay", conversation="asked")
        old.wait_for(asked, "awaiting_confirmation", "open")
        assert "Stop it first" in new.command("restore", str(file)).stderr
        old.stop()
        waiting = old.start("--only", "web").say("queued ✓", context={"deep": [1, None]})
    finally:
        old.kill()

    assert succeed(new, "restore", file).startswith("Loaded 3 turns.")
    assert "holds turns" in new.command("restore", str(file)).stderr
    new.configure(config(receiver) + receiver.config("added"))
    new.start()

    assert new.rows(users) == old.rows(users)
    assert len(new.rows("SELECT id FROM outbox_channel")) == 2
    assert new.turn(new.say("done", message_id="m1")) == before
    new.wait_for(waiting, "completed", "delivered")
    assert receiver.calls[-1]["data"]["context"] == {"deep": [1, None]}
    new.say("yes", conversation="asked")
    new.wait_for(asked, "completed", "delivered")
    assert receiver.replies() == ["done", "queued ✓", "ask to pay: yes, order 7"]


def test_every_table_comes_back_whether_or_not_this_test_knows_of_it(transactional_db, tmp_path):
    def everything():
        return {model: set(map(repr, model.objects.values_list())) for model in models}

    TurnFactory()
    complete(*claim())
    deliver()
    ours = [model for app in ("turns", "outbox") for model in apps.get_app_config(app).get_models()]
    models = [model for model in ours if model._meta.model_name != "heartbeat"]  # those stay behind
    Channel.objects.update(paused=True)  # as a backup leaves them
    samples = {"DateTimeField": timezone.now(), "JSONField": {"a": [1]}, "BinaryField": b"\0", "CharField": "1"}
    for model in models:
        needed = [field for field in model._meta.concrete_fields if not (field.null or field.has_default())]
        if not model.objects.exists():
            row = {field.attname: samples.get(field.get_internal_type(), 1) for field in needed}
            row |= {field.attname: field.related_model.objects.first().pk for field in needed if field.is_relation}
            model.objects.create(**row)
    before = everything()

    run("backup", tmp_path / "backup")
    call_command("flush", interactive=False)
    assert not any(everything().values())
    run("restore", tmp_path / "backup")
    connection.close()  # a restore changes its session's timeouts

    assert everything() == before


@pytest.mark.parametrize("content", [b"", b"not a database" * 100])
def test_a_file_that_is_no_backup_is_refused(make_service, tmp_path, content):
    (file := tmp_path / "file").write_bytes(content)

    assert "not a database of raven-reliability" in make_service("").command("restore", str(file)).stderr
