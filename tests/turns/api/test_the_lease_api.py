import json

import pytest

from tests.conftest import DEFAULT_CONFIG
from tests.factories import TurnFactory
from tests.harness.steps import deliver, fresh
from turns.recovery.heartbeats import OwnHeartbeat, Role
from turns.recovery.sweep import sweep

CONFIG = DEFAULT_CONFIG.replace('"echo"', '"pull"') + 'agents = ["assistant"]\n[clients.other]\ntoken = "other"\n'
WORDS = {"key": "k", "text": "words"}
CALLS = {"start": {}, "heartbeat": {}, "emit": WORDS, "ask": WORDS, "complete": {"text": "words"}, "fail": {}}


@pytest.fixture(autouse=True)
def turn(db, configure, clock):
    configure(CONFIG)
    return TurnFactory(text="hello")


@pytest.fixture
def claim(api):
    return lambda: api("POST", "/leases", {"agent": "assistant"}).json()["items"][0]


@pytest.fixture
def post(api):
    return lambda lease, action, **body: api("POST", f"/leases/{lease['id']}/{action}", body)


@pytest.fixture
def lapse(clock):
    def wait_out_a_lease():
        web = OwnHeartbeat(Role.WEB)
        for _ in range(18):
            web.beat()
            clock.advance(1)
        sweep(clock.now())

    return wait_out_a_lease


def test_every_call_can_be_repeated_and_nothing_is_said_twice(claim, post):
    lease = claim()
    assert (lease["mode"], lease["text"], lease["expires_in"]) == ("run", "hello", 15)
    for action in ("start", "heartbeat", "emit", "complete"):
        assert [post(lease, action, **CALLS[action]).status_code for _ in range(2)] == [200, 200]
    assert post(lease, "emit", **WORDS).json() == {"id": lease["id"], "repeated": True}
    assert (post(lease, "fail").status_code, deliver()) == (409, [("reply", "words")] * 2)


@pytest.mark.parametrize(("action", "other"), [("complete", "text"), ("ask", "text"), ("fail", "code")])
def test_a_second_ending_with_other_words_is_refused(claim, post, action, other):
    lease = claim()
    assert [post(lease, action, **CALLS[action]).status_code for _ in range(2)] == [200, 200]
    assert post(lease, action, **CALLS[action] | {other: "other"}).status_code == 409
    assert len(deliver()) == 1


def test_an_emit_says_whether_its_key_was_used_already(claim, post):
    lease = claim()
    assert [post(lease, "emit", key="k", text=text).json()["repeated"] for text in "ab"] == [False, True]
    assert deliver() == [("reply", "a")]


def test_a_handle_resumes_the_run_and_its_old_holder_is_fenced_out(claim, post, lapse, turn):
    old = claim()
    post(old, "start", handle={"task": 1})
    lapse()
    new = claim()
    assert (new["mode"], new["handle"], new["run"]) == ("resume", {"task": 1}, 1)
    assert new["deadline_in"] < old["deadline_in"] - 15
    assert {post(old, action, **body).status_code for action, body in CALLS.items()} == {409}
    assert (fresh(turn).state, deliver()) == ("running", [])


def test_a_question_comes_back_with_its_answer(claim, post):
    lease = claim()
    assert [post(lease, "ask", **WORDS, handle="h").status_code for _ in range(2)] == [200, 200]
    assert deliver() == [("question", "words")]
    TurnFactory(text="yes")
    lease = claim()
    names = ("mode", "text", "original_text", "question", "handle")
    assert [lease[name] for name in names] == ["answer", "yes", "hello", "words", "h"]


@pytest.mark.parametrize(("retried", "status", "state"), [(False, 200, "completed"), (True, 409, "accepted")])
def test_a_late_answer_is_taken_until_a_person_decides(api, claim, post, lapse, turn, retried, status, state):
    lease = claim()
    post(lease, "start")
    lapse()
    assert (fresh(turn).reason, post(lease, "heartbeat").status_code) == ("interrupted", 409)
    if retried:
        api("POST", f"/turns/{turn.id}/retry", {"runs": 1})
    assert (post(lease, "complete", text="late").status_code, fresh(turn).state) == (status, state)


def test_a_cancel_is_heard_in_the_heartbeat_and_nothing_may_start(api, claim, post, turn):
    lease = claim()
    api("POST", f"/turns/{turn.id}/cancel", {"runs": 1})
    assert post(lease, "heartbeat").json()["cancelled"]
    assert {post(lease, action, **CALLS[action]).status_code for action in CALLS.keys() - {"heartbeat"}} == {409}


def test_our_own_outage_costs_the_holder_nothing(claim, post, clock):
    OwnHeartbeat(Role.WEB).beat()
    lease = claim()
    clock.advance(600)
    sweep(clock.now())
    OwnHeartbeat(Role.WEB).beat()
    sweep(clock.now())
    assert post(lease, "heartbeat").json()["deadline_in"] == pytest.approx(1200, abs=1)


def test_another_client_sees_and_moves_nothing(api, claim):
    lease = claim()
    calls = {"/leases": {"agent": "assistant"}} | {f"/leases/{lease['id']}/{a}": body for a, body in CALLS.items()}
    assert {api("POST", path, body, token="other").status_code for path, body in calls.items()} == {404}


def test_bad_input_is_refused_and_stores_nothing(claim, post, turn):
    lease = claim()
    for action, body in [
        ("emit", {"key": "k", "text": ""}),
        ("ask", {"key": "k", "text": " \n", "attachments": [{"path": "a"}]}),
        ("complete", {"text": 7}),
        ("complete", {"txet": "typo"}),
        ("complete", {"text": "x" * (2**20 + 1)}),
        ("start", {"handle": "x" * 2**17}),
    ]:
        assert post(lease, action, **body).status_code == 422
    assert (fresh(turn).state, fresh(turn).started, deliver()) == ("running", False, [])


def nested(levels):
    return json.loads("[" * levels + "]" * levels)


@pytest.mark.parametrize(
    "result",
    [{"\ud800": "\ud800\0"}, 10**400, nested(100), "é" * 500_000, False, ""],
    ids=["surrogates", "huge number", "deep", "long", "false", "empty"],
)
def test_any_result_that_is_taken_can_be_given_back(claim, post, lapse, result):
    lease = claim()
    post(lease, "begin-step", key="k\0")
    assert post(lease, "end-step", key="k\0", result=result).status_code == 200
    lapse()
    assert post(claim(), "begin-step", key="k\0").json()["result"] == result


@pytest.mark.parametrize(
    "result", [nested(101), nested(600), float("nan"), "private" * 150_000], ids=["deep", "deeper", "NaN", "long"]
)
def test_a_result_that_could_not_be_given_back_is_refused(claim, post, result):
    lease = claim()
    post(lease, "begin-step", key="k")
    refused = post(lease, "end-step", key="k", result=result)
    assert (refused.status_code, "private" in refused.text) == (422, False)
