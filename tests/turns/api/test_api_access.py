import re

import pytest
from django.db import OperationalError

from tests.factories import IncomingFactory, TurnFactory
from tests.harness.service import TOKEN
from tests.harness.steps import claim, complete, fresh
from turns.recovery.heartbeats import OwnHeartbeat, Role

pytestmark = pytest.mark.django_db


def listed(api, query="", **options):
    return [item["id"] for item in api("GET", f"/turns?{query}", **options).json()["items"]]


@pytest.mark.parametrize("token", ["", " ", "wrong", TOKEN[:-1], TOKEN + "é"])
def test_a_bad_token_is_unauthorized(api, token):
    response = api("POST", "/turns", IncomingFactory().model_dump(), token=token)
    assert (response.status_code, response["WWW-Authenticate"]) == (401, "Bearer")


def test_either_token_works_while_rotating_and_a_removed_one_does_not(api, agent):
    assert api("GET", "/turns", token="next-token").status_code == 401
    agent()
    turn = TurnFactory()
    assert listed(api) == listed(api, token="next-token") == [turn.id]


def test_another_clients_channel_and_turns_do_not_exist(api, agent):
    agent()
    turn = TurnFactory()
    for call in [
        ("POST", "/turns", IncomingFactory().model_dump()),
        ("GET", "/turns?channel=shop"),
        ("GET", f"/turns?after={turn.id}"),
        ("GET", f"/turns/{turn.id}"),
        ("POST", f"/turns/{turn.id}/cancel", {"runs": 1}),
        ("POST", f"/turns/{turn.id}/retry", {"runs": 1}),
        ("POST", f"/turns/{turn.id}/withdraw", {"runs": 1}),
    ]:
        assert api(*call, token="other-token").status_code == 404
    assert listed(api, "conversation=c1", token="other-token") == []
    assert fresh(turn).state == "accepted"


def test_status_holds_no_content(api):
    private = dict.fromkeys(["conversation", "message_id", "text", "sender", "origin"], "private")
    turn = TurnFactory(**private, context={"private": 1}, attachments=[{"url": "private"}])
    complete(*claim(), "private")
    for response in (api("GET", "/turns"), api("GET", f"/turns/{turn.id}")):
        assert turn.id in response.text
        assert "private" not in response.text


def test_pages_list_each_turn_once_even_within_one_instant(api, clock, monkeypatch):
    monkeypatch.setattr("outbox.db.clock.now", lambda: clock.instant)
    older = sorted(turn.id for turn in TurnFactory.create_batch(3))
    clock.advance(1)
    newer = sorted(turn.id for turn in TurnFactory.create_batch(3))
    seen, query = [], ""
    for _ in range(3):
        page = api("GET", f"/turns?limit=2{query}").json()
        seen += [item["id"] for item in page["items"]]
        query = f"&after={page['next']}"
    assert (seen, page["next"]) == ((older + newer)[::-1], None)


def test_filters_narrow_the_list(api):
    done = TurnFactory(conversation="a", message_id="m")
    complete(*claim())
    waiting = TurnFactory(conversation="b")
    assert listed(api, "channel=shop") == [waiting.id, done.id]
    for query in ("conversation=a", "message_id=m", "state=completed", "delivery_state=pending"):
        assert listed(api, query) == [done.id]
    assert listed(api, "conversation=b&state=completed") == listed(api, "conversation=%00") == []


def test_the_docs_load_nothing_from_outside(client):
    page = client.get("/api/v1/docs").text
    links = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert links
    assert not re.search(r"https?://", page)
    assert '"validatorUrl": null' in page
    for link in links:
        assert link.startswith("/static/")
        assert client.head(link).status_code == 200
    assert "/api/v1/turns" in client.get("/api/v1/openapi.json").json()["paths"]


def probes(client, **headers):
    return [client.get(path, headers=headers).status_code for path in ("/healthz", "/readyz")]


def test_ready_needs_a_worker_that_was_seen_lately(client, clock):
    assert probes(client) == [200, 503]
    OwnHeartbeat(Role.WORKER).beat()
    assert probes(client) == [200, 200]
    clock.advance(16)
    assert probes(client) == [200, 503]


@pytest.mark.django_db(transaction=True)
def test_without_a_database_the_service_is_alive_but_not_ready(client, monkeypatch):
    def down():
        raise OperationalError

    OwnHeartbeat(Role.WORKER).beat()
    monkeypatch.setattr("outbox.db.clock.now", down)
    assert probes(client) == [200, 503]


def test_only_the_probes_answer_under_any_host_name(client):
    OwnHeartbeat(Role.WORKER).beat()
    assert probes(client, host="replica-7.example") == [200, 200]
    assert client.get("/api/v1/docs", headers={"host": "replica-7.example"}).status_code == 400


def test_a_null_is_a_field_left_out_but_a_mistyped_filter_is_refused(api):
    message = {"channel": "shop", "conversation": "c", "message_id": "m", "text": "hi"}

    assert api("POST", "/turns", message | {"context": None, "attachments": None}).status_code == 201
    assert api("GET", "/turns?status=failed").json()["detail"] == "status: is not a filter"
