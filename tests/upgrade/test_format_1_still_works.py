"""What commit 4669e4d stored finishes its work under today's code, and its backups restore.

Each case is a conversation that format1/record.py named, and left in that state.
"""

import os
import sqlite3
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
from aiohttp import web

from outbox.ids import short_digest
from tests.fakes import agents
from tests.fakes.a2a import Agent
from tests.fakes.model import Model
from tests.fakes.slack import FakeSlack
from tests.fakes.telegram import PERSON, FakeTelegram
from tests.harness.waiting import until
from tests.upgrade import stored

KIND = "postgresql" if os.environ.get("DATABASE_URL") else "sqlite"
CASES = """
    SELECT address, turn.id, turn.state, turn.reason, delivery.state FROM turns_turn turn
    JOIN outbox_conversation conversation ON conversation.id = turn.conversation_id
    JOIN outbox_deliveryrecord delivery ON delivery.id = turn.delivery_id ORDER BY number DESC
"""
SCHEMA = {
    "sqlite": ["SELECT name, sql FROM sqlite_master"],
    "postgresql": [
        "SELECT table_name, column_name, data_type, character_maximum_length, collation_name, is_nullable,"
        " column_default, is_identity FROM information_schema.columns WHERE table_schema = 'public'",
        "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'",
        "SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint WHERE connamespace = 'public'::regnamespace",
    ],
}
PERMISSIONS = """
    SELECT codename, auth_group.name FROM auth_permission
    LEFT JOIN auth_group_permissions ON permission_id = auth_permission.id
    LEFT JOIN auth_group ON auth_group.id = group_id
"""
READ_THE_ADMIN = """
from django.test import Client

client = Client(headers={"host": "localhost"})
assert client.login(username="operator", password="an old password")
pages = [client.get(f"/admin/turns/turn/{turn}/change/") for turn in %r]
assert {page.status_code for page in pages} == {200}
print(pages[0].text)
"""
DONE, PARKED = ("completed", "", "delivered"), ("awaiting_confirmation", "interrupted", "open")


@pytest.fixture
def world(receiver):
    """The stand-ins, as the old service left them."""
    with ExitStack() as stack:
        model, a2a, slack, telegram = (stack.enter_context(kind()) for kind in (Model, Agent, FakeSlack, FakeTelegram))
        stand_ins = {"webhook": receiver, "model": model, "a2a": a2a, "slack": slack, "telegram": telegram}
        outside = stored.outside(KIND)
        slack.messages["D1"] = outside["slack"]
        telegram.reacted[PERSON, 1] = set(outside["telegram"]["reaction"])

        async def finished_meanwhile(call, request, forward):
            task = {"id": call["params"]["id"], "status": {"state": "TASK_STATE_COMPLETED"}}
            task["artifacts"] = [{"artifactId": "1", "parts": [{"text": "found again"}]}]
            return web.json_response({"jsonrpc": "2.0", "id": call["id"], "result": task})

        a2a.front = finished_meanwhile
        config = stored.config(**{name: stand_in.url for name, stand_in in stand_ins.items()})
        yield SimpleNamespace(**stand_ins, outside=outside, config=config)


@pytest.fixture
def service(make_service, world):
    service = make_service(world.config)
    for text in ("interrupted", "shop", "safe", "slack", "telegram"):
        agents.release(service, f"wait {text}")
    return service


def succeed(service, *arguments):
    result = service.command(*map(str, arguments))
    assert result.returncode == 0, result.stderr
    return result.stdout


def post(service, path, **body):
    response = service.api("POST", path, body)
    assert response.status < 300, response.body
    return response.json() if response.body else None


def cases(service):
    """The first turn of each conversation: its id, and its state, its reason and its delivery's state."""
    rows = service.rows(CASES)
    return {row[0]: row[1] for row in rows}, {row[0]: row[2:] for row in rows}


def resend_now(service):
    """The send that the kill cut short is five minutes old, so it would next be tried in about a minute."""
    chat = "(SELECT id FROM outbox_conversation WHERE address = 'sending')"
    with closing(service.connect()) as database:
        database.execute(f"UPDATE outbox_conversation SET resumes_at = NULL WHERE id = {chat}")
        waiting = f"due_at IS NOT NULL AND conversation_id = {chat}"
        database.execute(f"UPDATE outbox_message SET due_at = created_at WHERE {waiting}")


def test_work_in_every_state_finishes_and_nothing_is_repeated(service, world):
    stored.load_database(KIND, service)
    claims, claimed = world.outside["claims"], {}

    # Those who held a claim through the upgrade report, and people act on what they were shown before it.
    service.start("--only", "web")
    turns, _ = cases(service)
    post(service, f"/leases/{claims['pull running']}/complete", text="handed in")
    post(service, f"/attempts/{claims['adapter']}/result", outcome="sent")
    assert service.say("done", conversation="done", message_id="DONE") == turns["done"]
    assert service.say("past retention", conversation="erased", message_id="PAST RETENTION") == turns["erased"]
    assert service.api("POST", f"/turns/{turns['erased']}/retry", {"runs": 1}).status == 409
    for case in ("interrupted", "failed"):
        post(service, f"/turns/{turns[case]}/retry", runs=1)
    post(service, "/deliveries", channel="paused", conversation="proactive", key="k", text="proactive")
    service.say("yes", conversation="asking", sender="someone")
    service.say("again", "openai", "history")
    succeed(service, "redeliver", turns["rejected"])

    def work_as_the_clients():
        for lease in post(service, "/leases", agent="pull", limit=10)["items"]:
            claimed[lease["conversation"]] = (lease["mode"], lease["text"], lease["handle"], lease["context"])
            post(service, f"/leases/{lease['id']}/complete", text="pulled")
        for attempt in post(service, "/attempts", channel="sms")["items"]:
            claimed[attempt["data"]["conversation"]] = attempt["data"]["text"]
            post(service, f"/attempts/{attempt['id']}/start")
            post(service, f"/attempts/{attempt['id']}/result", outcome="sent")
        resend_now(service)
        busy = "SELECT id FROM turns_turn WHERE state IN ('accepted', 'running')"
        owed = "SELECT id FROM outbox_message WHERE state IN ('pending', 'sending')"
        return len(service.rows(f"{busy} UNION {owed} UNION SELECT id FROM turns_remotecancel"))

    service.restart()
    until(lambda: work_as_the_clients() <= 2)
    assert cases(service)[1]["paused"][0] == "accepted"
    assert world.webhook.replies("proactive") == []
    succeed(service, "resume", "paused")
    until(lambda: work_as_the_clients() == 0)

    assert cases(service)[1] == dict.fromkeys(turns, DONE) | {
        "shop running": PARKED,
        "openai running": PARKED,
        "cancelled": ("cancelled", "operator", "delivered"),
        "a2a stopped": ("cancelled", "client", "delivered"),
        "withdrawn": ("completed", "", "cancelled"),
    }
    said = [(event["data"]["conversation"], event["type"], event["data"]["text"]) for event in world.webhook.calls]
    assert sorted((case, text) for case, type, text in said if type == "reply") == [
        ("a2a running", "found again"),
        ("answered", "pulled"),
        ("asking", "asking: yes, order 7"),
        ("echo running", "wait echo"),
        ("failed", "pulled"),
        ("held", "held"),
        ("history", "re: again"),
        ("interrupted", "wait interrupted"),
        ("paused", "paused"),
        ("proactive", "proactive"),
        ("pull resumable", "pulled"),
        ("pull running", "handed in"),
        ("pull unstarted", "pulled"),
        ("rejected", "rejected"),
        ("safe running", "wait safe"),
        ("sending", "sending"),
        ("shop running", "queued"),
        ("throttled", "throttled"),
    ]
    assert sorted(case for case, type, _ in said if type == "notice") == ["openai running", "shop running"]
    assert claimed == {
        "answered": ("answer", "yes", {"job": 2}, {"case": "answered"}),
        "failed": ("run", "failed", None, {"case": "failed"}),
        "pull resumable": ("resume", "pull resumable", {"job": 1}, {"case": "pull resumable"}),
        "pull unstarted": ("run", "pull unstarted", None, {"case": "pull unstarted"}),
        "unclaimed": "unclaimed",
    }
    assert sorted(agents.effects(service)) == [
        *("paused", "queued", "wait interrupted", "wait safe", "wait slack", "wait telegram", "yes")
    ]
    assert world.model.prompts() == [["history", "re: history", "again"]]
    assert set(world.a2a.methods) == {"GetTask", "CancelTask"}
    assert (world.slack.shown("D1"), world.slack.reactions("D1")) == (["wait slack"], 0)
    assert (world.telegram.shown(), world.telegram.reactions()) == (["wait telegram"], 0)
    assert world.telegram.made("getUpdates")[0]["offset"] == world.outside["telegram"]["offset"]
    assert "by operator" in succeed(service, "shell", "-c", READ_THE_ADMIN % [turns["cancelled"], *turns.values()])
    assert "Traceback" not in service.log


def test_an_upgraded_database_equals_a_new_one_and_keeps_nothing_that_was_erased(service, make_service):
    stored.load_database(KIND, service)
    receipts = "SELECT CAST(receipt AS text) FROM outbox_message"
    assert "past retention" in str(service.rows(receipts))

    service.start("--only", "web").kill()
    succeed(new := make_service(""), "migrate")

    for query in (*SCHEMA[KIND], PERMISSIONS):
        assert set(service.rows(query)) == set(new.rows(query))
    assert not any(b"past retention" in file.read_bytes() for file in service.home.glob("db.sqlite3*"))
    assert "past retention" not in str(service.rows(receipts))
    searchable = service.rows("SELECT sender, sender_digest, message_id, message_digest FROM turns_turn")
    assert any(sender for sender, *_ in searchable)
    assert searchable == [
        (who, short_digest(who) if who else None, pk, short_digest(pk)) for who, _, pk, _ in searchable
    ]
    assert len(list(service.home.glob("db.before-migration-*"))) == (KIND == "sqlite")


@pytest.mark.parametrize("taken_from", ["sqlite", "postgresql"])
def test_a_backup_of_either_database_restores_unchanged_and_repeats_nothing(service, world, tmp_path, taken_from):
    file = stored.load_file(taken_from, tmp_path / "backup", "-backup")
    written = file.read_bytes()

    assert "recover --restored" in succeed(service, "restore", file)
    turns, before = cases(service)
    succeed(service, "recover", "--restored")
    resend_now(service)
    service.start()
    post(service, f"/turns/{turns['shop running']}/retry", runs=1)
    service.wait_for(turns["shop running"], "completed", "delivered")
    service.wait_for(turns["sending"], "completed", "delivered")

    assert [file.read_bytes()] == [one.read_bytes() for one in tmp_path.glob("backup*")] == [written]
    unfinished = {case for case, (state, *_) in before.items() if state not in ("completed", "failed", "cancelled")}
    parked = {case for case, (_, reason, _) in cases(service)[1].items() if reason == "interrupted"}
    assert (len(turns), len(unfinished), parked) == (27, 14, unfinished - {"shop running"})
    assert agents.effects(service) == ["wait shop"]
    assert service.rows("SELECT name FROM outbox_channel WHERE paused") == [("paused",)]
    assert service.rows("SELECT username FROM auth_user JOIN django_admin_log ON user_id = auth_user.id") == [
        ("operator",)
    ]
    assert "past retention" not in str(service.rows("SELECT CAST(receipt AS text) FROM outbox_message"))


def test_a_backup_from_a_newer_release_is_refused(service, tmp_path):
    file = stored.load_file(KIND, tmp_path / "backup", "-backup")
    with closing(sqlite3.connect(file)) as backup, backup:
        backup.execute("INSERT INTO django_migrations (app, name, applied) VALUES ('turns', '9999_x', '2030-01-01')")

    assert "was written by a newer release" in service.command("restore", str(file)).stderr
