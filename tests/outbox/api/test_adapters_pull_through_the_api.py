from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from outbox.api.watching import watcher
from outbox.models import DeliveryRecord
from outbox.operations.deliveries import cancel_delivery
from tests.harness.steps import complete, deliver, fresh
from tests.harness.waiting import until
from tests.outbox.moves import OTHER_TOKEN, lapse, queue, running_turn, state

pytestmark = pytest.mark.usefixtures("db", "pull")
PROACTIVE = {"channel": "shop", "conversation": "c1", "key": "k", "text": "hello"}


@pytest.fixture
def poll(api):
    return lambda **body: api("POST", "/attempts", {"channel": "shop", **body}).json()["items"]


@pytest.fixture
def start(api):
    return lambda item: api("POST", f"/attempts/{item['id']}/start").status_code


@pytest.fixture
def result(api):
    return lambda item, outcome, **rest: api("POST", f"/attempts/{item['id']}/result", {"outcome": outcome, **rest})


def test_a_proactive_message_is_sent_once_however_often_each_call_is_repeated(api, poll, start, result):
    first, second = (api("POST", "/deliveries", PROACTIVE).json() for _ in range(2))
    assert first == second
    assert api("POST", "/deliveries", PROACTIVE | {"text": "other"}).status_code == 409
    (item,) = poll()
    assert (item["type"], item["data"]["text"], item["data"]["turn_id"]) == ("reply", "hello", None)
    assert len(item["key"]) <= 25
    assert [start(item), start(item), *(result(item, "sent").status_code for _ in range(2))] == [200] * 4
    assert (start(item), result(item, "retry").status_code, poll()) == (409, 409, [])
    status = api("GET", f"/deliveries/{first['id']}")
    assert (status.json()["state"], status.json()["attempts"]) == ("delivered", 1)
    assert b"hello" not in status.content


def test_another_client_sees_and_moves_nothing(api, poll):
    delivery = queue()
    (item,) = poll()
    for call in [
        ("POST", "/deliveries", PROACTIVE),
        ("GET", f"/deliveries/{delivery.id}", None),
        ("PATCH", f"/deliveries/{delivery.id}/context", {"a": 1}),
        ("POST", "/attempts", {"channel": "shop"}),
        ("POST", f"/attempts/{item['id']}/start", None),
        ("POST", f"/attempts/{item['id']}/result", {"outcome": "sent"}),
    ]:
        assert (api(*call, token=OTHER_TOKEN).status_code, api(*call, token="wrong").status_code) == (404, 401)
    assert (state(delivery), fresh(delivery).context) == ("pending", {})


def test_bad_input_is_refused_by_field_without_an_echo(api, poll):
    delivery = queue()
    result = f"/attempts/{poll()[0]['id']}/result"
    for path, body, field in [
        ("/deliveries", PROACTIVE | {"key": ""}, "key"),
        ("/deliveries", PROACTIVE | {"context": ["private"]}, "context"),
        ("/deliveries", PROACTIVE | {"text": "private" * 200_000}, "text"),
        ("/attempts", {"channel": "shop", "wait": 31}, "wait"),
        ("/attempts", {"channel": "shop", "limit": 0}, "limit"),
        (result, {"outcome": "private"}, "outcome"),
        (result, {"outcome": "retry", "retry_after": -1}, "retry_after"),
        (result, {"outcome": "sent", "receipt": "private" * 10_000}, "receipt"),
    ]:
        response = api("POST", path, body)
        assert (response.status_code, response.json()["detail"].split(":")[0]) == (422, field)
        assert b"private" not in response.content
    assert api("GET", "/deliveries/%00").status_code == 404
    assert (DeliveryRecord.objects.count(), state(delivery)) == (1, "pending")


def test_amendments_merge_and_one_that_is_too_large_changes_nothing(api, poll):
    path = f"/deliveries/{queue(a=1, b=1).id}/context"
    big = "x" * 40_000
    bodies = [{"b": big}, {"context": {"c": "\0"}}, {"d": big}, [1]]
    assert [api("PATCH", path, body).status_code for body in bodies] == [200, 200, 422, 422]
    assert poll()[0]["data"]["context"] == {"a": 1, "b": big, "c": "\ufffd"}


def test_an_amendment_is_stored_even_if_python_finds_it_equal(api):
    delivery = queue(seen=0)
    api("PATCH", f"/deliveries/{delivery.id}/context", {"seen": False})
    assert fresh(delivery).context["seen"] is False


@pytest.mark.parametrize(("started", "text"), [(False, "hello"), (True, "(Possible repeat) hello")])
def test_only_a_claim_that_lapsed_after_start_may_have_been_sent(clock, poll, start, started, text):
    queue()
    (first,) = poll()
    if started:
        start(first)
    clock.advance(20)
    lapse()
    clock.advance(60)
    (second,) = poll()
    assert (second["key"], second["maybe_sent"], second["data"]["text"]) == (first["key"], started, text)
    assert start(first) == 409


def test_a_late_receipt_stops_a_repeat_that_is_already_claimed(clock, poll, start, result):
    delivery = queue()
    (first,) = poll()
    result(first, "unknown")
    clock.advance(60)
    (second,) = poll()
    assert (result(first, "sent").status_code, start(second), state(delivery)) == (200, 409, "delivered")


def test_progress_claimed_before_the_ending_cannot_start_after_it(pull, poll, start):
    pull("placeholder_after_seconds = 0")
    run, _ = running_turn()
    (progress,) = poll()
    complete(run)
    assert start(progress) == 409
    assert [item["type"] for item in poll()] == ["reply"]


def test_a_repeated_clear_has_no_text(pull, clock, poll, result):
    pull("placeholder_after_seconds = 0")
    run, delivery = running_turn()
    deliver()
    complete(run)
    cancel_delivery(delivery.id)
    result(poll()[0], "unknown")
    clock.advance(60)
    assert [(item["type"], item["data"]["text"]) for item in poll()] == [("clear", "")]


def test_chunks_fit_with_both_prefaces_and_resume_where_they_stopped(pull, clock, poll, result):
    pull("max_length = 100")
    text = "wörd " * 60
    queue(text)
    clock.advance(3601)
    sent = []
    while items := poll():
        result(items[0], "unknown")
        clock.advance(60)
        (item,) = poll()
        result(item, "sent")
        sent.append(item["data"])
    assert sent[0]["text"].startswith("(Possible repeat) (Sent late) wörd")
    assert max(len(data["text"]) for data in sent) <= 100
    assert "".join(data["text"].rpartition(") ")[2] for data in sent) == text
    assert [data["final"] for data in sent] == [False] * (len(sent) - 1) + [True]


def test_no_chunk_is_blank(pull):
    pull("max_length = 10")
    queue("aaaaa" + "\n" * 10 + "bbbbb\n")
    assert deliver() == [("reply", "aaaaa"), ("reply", "bbbbb")]


@pytest.mark.django_db(transaction=True)
def test_a_commit_wakes_a_long_poll(poll):
    def wait():
        try:
            return poll(wait=30)
        finally:
            connection.close()

    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(wait)
        thread = until(lambda: watcher.thread)
        queue()
        assert [item["data"]["text"] for item in waiter.result()] == ["hello"]
    thread.join()
