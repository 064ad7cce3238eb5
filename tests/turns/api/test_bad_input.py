import json

import pytest

from outbox.models import Conversation
from tests.factories import TurnFactory
from tests.harness.steps import claim, complete, deliver
from tests.harness.waiting import until
from turns.models import Turn

pytestmark = pytest.mark.django_db

PRIVATE = "private-words"
MESSAGE = {"channel": "shop", "conversation": "c1", "message_id": "m", "text": PRIVATE}
MIB = 1024 * 1024


def nested(levels):
    return {"a": nested(levels - 1)} if levels else PRIVATE


BAD_FIELDS = [
    ("text", None),
    ("text", [PRIVATE]),
    ("text", PRIVATE + "é" * (MIB // 2)),
    ("conversation", ""),
    ("conversation", 7),
    ("message_id", PRIVATE.ljust(513)),
    ("sender", PRIVATE.ljust(513)),
    ("origin", {PRIVATE: 1}),
    ("context", [PRIVATE]),
    ("context", {PRIVATE: "x" * 65536}),
    ("context", {PRIVATE: float("nan")}),
    ("context", nested(33)),
    ("attachments", [{"name": PRIVATE}]),
    ("attachments", [{"url": PRIVATE}] * 65),
    ("attachments", PRIVATE),
    ("txet", PRIVATE),
    ("query", PRIVATE),
]
BAD_BODIES = {
    "empty": (b"", 422),
    "cut short": (json.dumps(MESSAGE).encode()[:-2], 400),
    "not UTF-8": (b'{"text": "\xff"}', 400),
    "a list": (json.dumps([MESSAGE]).encode(), 422),
    "a string": (json.dumps(PRIVATE).encode(), 422),
    "null": (b"null", 422),
    "endless nesting": (b"[" * 200_000, 400),
    "endless number": (b"9" * 5000, 400),
    "a surrogate in a key": (json.dumps(MESSAGE | {"\ud800": 1}).encode(), 422),
}


@pytest.mark.parametrize(("field", "value"), BAD_FIELDS, ids=[field for field, _ in BAD_FIELDS])
def test_a_bad_field_is_named_but_not_echoed_or_stored(api, field, value):
    response = api("POST", "/turns", MESSAGE | {field: value})
    assert response.status_code == 422
    assert response.json()["detail"].startswith(field)
    assert PRIVATE not in response.text
    assert not Conversation.objects.exists()


@pytest.mark.parametrize("name", BAD_BODIES)
def test_a_bad_body_is_refused_but_not_echoed_or_stored(api, name):
    body, status = BAD_BODIES[name]
    response = api("POST", "/turns", body)
    assert (response.status_code, set(response.json())) == (status, {"code", "detail"})
    assert PRIVATE not in response.text
    assert not Conversation.objects.exists()


@pytest.mark.parametrize("query", ["limit=0", "limit=1001", f"state={PRIVATE}", f"after={PRIVATE}", "after=%00"])
def test_a_bad_filter_is_named(api, query):
    response = api("GET", f"/turns?{query}")
    assert (response.status_code, response.json()["detail"].split(":")[0]) == (422, query.split("=")[0])
    assert PRIVATE not in response.text


@pytest.mark.parametrize("id", ["%00", "x" * 600, "0" * 24], ids=["NUL", "long", "unknown"])
def test_a_bad_id_is_not_found(api, id):
    assert api("GET", f"/turns/{id}").status_code == 404


def test_input_at_the_limits_is_taken(api):
    assert api("POST", "/turns", MESSAGE | {"text": "x" * MIB, "context": nested(32)}).status_code == 201
    assert [(len(run.text), run.context) for run in claim()] == [(MIB, nested(32))]


def test_nul_and_lone_surrogates_are_replaced_on_the_way_in_and_out(api):
    bad, good = "a\0b\ud800", "a\ufffdb\ufffd"
    message = dict.fromkeys(["conversation", "message_id", "text", "sender", "origin"], bad)
    message |= {"channel": "shop", "context": {bad: [bad]}, "attachments": [{"url": bad}]}
    assert [api("POST", "/turns", message).status_code for _ in range(2)] == [201, 200]
    (run,) = claim()
    assert {run.conversation, run.text, run.sender, run.origin} == {good}
    assert (run.context, run.attachments) == ({good: [good]}, [{"url": good}])
    complete(run, bad)
    assert deliver() == [("reply", good)]


def test_a_full_backlog_refuses_only_new_turns_of_that_channel_until_there_is_room(api, agent):
    agent(shop="max_waiting_turns = 2")
    assert [api("POST", "/turns", MESSAGE | {"message_id": id}).status_code for id in "abca"] == [201, 201, 429, 200]
    refused = api("POST", "/turns", MESSAGE | {"conversation": "new"})
    assert (refused.status_code, refused["Retry-After"]) == (429, "5")
    assert (Turn.objects.count(), Conversation.objects.count()) == (2, 1)
    TurnFactory(channel="other")
    claim()
    until(lambda: api("POST", "/turns", MESSAGE).status_code == 201)


@pytest.mark.parametrize(
    ("method", "path", "status", "code"),
    [
        ("GET", "/turn", 404, "not_found"),
        ("POST", "/turns/", 404, "not_found"),
        ("GET", "/leases", 405, "wrong_method"),
    ],
)
def test_a_wrong_path_or_method_reads_like_any_other_error(api, method, path, status, code):
    response = api(method, path)

    assert (response.status_code, response.json()["code"]) == (status, code)
