import pytest
from django.db import connection

from outbox.db.batch import Batch
from tests.harness.steps import complete, fresh
from turns.intake.accepting import accept
from turns.recovery.sweep import sweep

THREAD = {"room": "r", "conversation": "r/1", "in_thread": True}
BESIDE = {"room": "r", "conversation": "r"}


@pytest.fixture(autouse=True)
def short_look_back(monkeypatch):
    monkeypatch.setattr("turns.intake.commands.reach.LOOK_BACK_TURNS", 10)


def answered(chat, count, **fields):
    accept([chat.heard("hello", **THREAD | fields) for _ in range(count)])
    while runs := chat.claim():
        complete(*runs)


@pytest.mark.sqlite
def test_no_command_edit_or_follow_up_reads_all_of_a_rooms_history(chat, clock, monkeypatch):
    monkeypatch.setattr("turns.intake.follow_ups.LOOK_BACK_TURNS", 10)
    monkeypatch.setattr("turns.intake.backlog.TRUST_SECONDS", 3600)

    def steps_of_sqlite():
        cases = {"edit": {"change": "edited", **BESIDE}, "remark": {"addressed": False, "sender": "eve", **THREAD}}
        for command in ("/stop", "/status", "/retry", "/resend", "/help"):
            cases |= {command: {"text": command, **THREAD}, f"{command} beside": {"text": command, **BESIDE}}
        cases["stranger"] = {"text": "/status", "sender": "eve", **BESIDE}
        steps = {name: [] for name in cases}
        for name, fields in cases.items():
            answered(chat, 10)
            connection.connection.set_progress_handler(lambda name=name: steps[name].append(1), 100)
            chat.write(**fields)
            connection.connection.set_progress_handler(None, 0)
        return {name: len(hundreds) for name, hundreds in steps.items()}

    before = steps_of_sqlite()
    answered(chat, 400)
    assert {name: steps for name, steps in steps_of_sqlite().items() if steps > before[name] + 10} == {}


@pytest.mark.parametrize("where", [THREAD, BESIDE])
def test_unfinished_work_is_reached_however_much_was_said_since(chat, clock, where):
    interrupted = chat.write("deploy", **THREAD)
    chat.claim()
    clock.advance(16)
    sweep(clock.now())
    waiting = chat.write("and then", **THREAD)
    accept([chat.heard("hello", sender="ben", **THREAD) for _ in range(20)])
    chat.write("/stop", **where)
    assert {fresh(interrupted).state, fresh(waiting).state} == {"cancelled"}


@pytest.mark.parametrize("command", ["/stop", "/new", "/help"])
def test_a_command_waits_for_no_lock_on_a_thread_that_it_cannot_change(chat, monkeypatch, command):
    answered(chat, 1)
    running = chat.write("deploy", room="r", conversation="r/2", in_thread=True)
    locked, lock = set(), Batch.lock
    monkeypatch.setattr(Batch, "lock", lambda batch, ids, **how: locked.update(ids) or lock(batch, ids, **how))
    turn = chat.write(command, **BESIDE)
    assert locked - {turn.conversation_id} == ({running.conversation_id} if command == "/stop" else set())
