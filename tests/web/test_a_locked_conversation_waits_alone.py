"""Requests about a conversation that someone has locked, as from psql."""

import os
from contextlib import closing
from pathlib import Path

import pytest

from tests.factories import TurnFactory
from tests.web.rig import CONFIG, MOST_THREADS, answer, answered, call, claim, message, web_process
from tests.worker.test_one_items_trouble_is_its_own import locked

pytestmark = pytest.mark.postgresql

BLOCKED = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"


@pytest.fixture
def service(make_service):
    service = make_service(CONFIG, lease_seconds=600)
    service.env["PYTHONPATH"] += os.pathsep + str(Path(__file__).parent / "patient")
    return service.start("--only", "web")


def proactive(conversation, key):
    return {"channel": "shop", "conversation": conversation, "key": str(key), "text": "hello"}


def work_elsewhere(service):
    turn = service.say(conversation="free")
    lease = claim(service)
    for verb in ("heartbeat", "complete"):
        assert service.api("POST", f"/leases/{lease}/{verb}", {}).status == 200
    assert service.api("POST", "/deliveries", proactive("free", "k")).status == 200
    assert service.turn(turn)["state"] == "completed"
    assert service.answers("/healthz")


def test_hundreds_of_calls_wait_for_it_while_others_are_answered_and_then_succeed(service, send):
    turn = service.turn(service.say(conversation="stuck"))
    lease = claim(service)
    service.api("POST", "/deliveries", proactive("stuck", "first"))
    (attempt,) = service.api("POST", "/attempts", {"channel": "shop"}).json()["items"]
    calls = [call("/turns", message("stuck", number)) for number in range(300)]
    for number in range(30):
        calls += [
            call("/deliveries", proactive("stuck", number)),
            call(f"/deliveries/{turn['delivery']['id']}/context", {"n": number}, "PATCH"),
            call(f"/leases/{lease}/heartbeat", {}),
            call(f"/attempts/{attempt['id']}/result", {"outcome": "sent"}),
            call(f"/turns/{turn['id']}/cancel", {"runs": 1}),
        ]

    with closing(service.connect()) as psql, psql.transaction():
        psql.execute("SELECT 1 FROM outbox_conversation FOR UPDATE")
        waiting = [send(one) for one in calls]
        work_elsewhere(service)
        assert answered(waiting) == []
        assert web_process(service).num_threads() < MOST_THREADS

    assert [answer(client).status for client in waiting] == [201] * 300 + [200] * 150


def test_calls_that_wait_for_one_of_its_other_rows_take_one_thread(service, send):
    service.say(conversation="stuck")
    lease = claim(service)

    with closing(service.connect()) as psql, psql.transaction():
        psql.execute("SELECT 1 FROM turns_lease FOR UPDATE")
        waiting = [send(call(f"/leases/{lease}/heartbeat", {})) for _ in range(300)]
        work_elsewhere(service)
        assert answered(waiting) == []
        assert len(service.rows(BLOCKED)) <= 1

    assert {answer(client).status for client in waiting} == {200}


@pytest.mark.django_db(transaction=True)
def test_a_call_that_has_waited_long_enough_is_told_to_repeat(api, monkeypatch, caplog):
    monkeypatch.setattr("outbox.db.transitions.PATIENCE_SECONDS", 0.1)
    turn = TurnFactory()
    calls = [(f"/turns/{turn.id}/cancel", {"runs": 1}), ("/deliveries", proactive("c1", "k"))]

    with locked([turn.conversation]):
        assert [api("POST", *one).status_code for one in calls] == [503, 503]

    assert "database.unavailable" not in caplog.text
    assert [api("POST", *one).status_code for one in calls] == [200, 200]


def test_a_batch_does_not_wait_for_it(service):
    service.say(conversation="stuck")
    calls = [{"path": "/turns", "body": message(conversation)} for conversation in ("stuck", "free")]

    with closing(service.connect()) as psql, psql.transaction():
        psql.execute("SELECT 1 FROM outbox_conversation FOR UPDATE")
        answers = service.api("POST", "/batch", {"calls": calls}).json()["answers"]

    assert [one["status"] for one in answers] == [503, 201]
