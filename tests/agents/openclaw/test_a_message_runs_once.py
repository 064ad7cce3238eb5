"""Whatever the gateway does, a message runs once and its sender hears how it ended."""

import asyncio

import pytest

from outbox.base.http import open_session
from raven_reliability.agents.openclaw.runner import OpenClaw
from tests.agents.openclaw.real import TOKEN
from tests.agents.openclaw.stand_in import HangUp, Refusal
from tests.factories import TurnFactory
from tests.harness.steps import deliver, fresh
from turns.models import AgentHold, Lease
from turns.notices import BEGUN


def said():
    return [text for type, text in deliver() if type in ("reply", "notice", "error")]


def hang_up(*, arrives, then=lambda: None):
    def front(params, usual):
        if arrives:
            usual()
        then()
        raise HangUp

    return front


def refuse(code):
    def front(params, usual):
        raise Refusal(code)

    return front


def test_each_conversation_has_its_session_until_it_starts_afresh(gateway, begin, work):
    def session_of(conversation):
        turn = begin("/config set x", conversation=conversation)
        gateway.finish(f"answer {len(gateway.started)}")
        assert work(turn).reply == f"answer {len(gateway.started)}"
        return gateway.latest

    first, other = session_of("c1"), session_of("c2")
    assert first == session_of("c1") != other
    TurnFactory(text="/new")
    assert session_of("c1") not in (first, other)
    assert all(params["suppressCommandInterpretation"] for params in gateway.called("chat.send"))


@pytest.mark.parametrize("arrives", [True, False])
def test_a_send_whose_answer_is_lost_runs_once(gateway, begin, work, watch, arrives):
    gateway.front["chat.send"] = hang_up(arrives=arrives)
    turn = begin()
    watch()
    gateway.finish("done")
    assert (work(turn).reply, gateway.started) == ("done", ["hello"])
    assert (len(gateway.called("chat.send")), len(gateway.keys)) == (1 if arrives else 2, 1)


@pytest.mark.parametrize("change", [{"boot": "second"}, {"uptime_ms": 1_000_000}])
def test_it_is_never_sent_again_to_a_gateway_that_may_have_forgotten_its_key(gateway, work, change):
    gateway.front["chat.send"] = hang_up(arrives=False, then=lambda: vars(gateway).update(change))
    assert (work(TurnFactory()).phase, len(gateway.called("chat.send"))) == ("interrupted", 1)


def test_the_answer_of_a_turn_that_the_gateway_resumed_is_delivered(gateway, begin, work, watch):
    turn = begin()
    gateway.restart()
    watch()  # no run is active yet
    gateway.resume()
    watch()
    gateway.finish("done after all")
    work(turn)
    assert (said(), gateway.started) == (["done after all"], ["hello"])


def test_a_turn_that_the_gateway_lost_is_not_given_an_earlier_answer(gateway, begin, work):
    first = begin()
    gateway.finish("the first answer")
    work(first)
    second = begin()
    gateway.down()
    gateway.session.rows.pop()
    gateway.session.status = "done"
    gateway.restart()
    assert (work(second).reason, len(gateway.started)) == ("session_gone", 2)


def test_a_long_answer_is_found_behind_many_tools_and_before_what_an_operator_typed(gateway, begin, work):
    turn = begin()
    gateway.session.add("assistant", "Let me see.", openclawStreamFallback={"source": "segment"})
    for _ in range(150):
        gateway.say("", stop="toolUse")
        gateway.session.add("toolResult", "output")
    gateway.say("long " * 3000 + "answer")
    gateway.session.add("user", "a private question", {"idempotencyKey": "typed:user"})
    gateway.finish("a private answer", status="failed")
    assert work(turn).reply == "long " * 3000 + "answer"


@pytest.mark.parametrize(
    ("stop", "status", "reason", "shown"),
    [
        ("error", "failed", "agent_failed", False),
        ("aborted", "killed", "agent_cancelled", False),
        ("length", "done", "cut_off_by_length", True),
    ],
)
def test_a_failure_is_told_by_its_code(gateway, begin, work, caplog, stop, status, reason, shown):
    turn = begin()
    gateway.finish("its last words", stop=stop, status=status)
    assert (work(turn).reason, "its last words" in said()) == (reason, shown)
    assert "its last words" not in caplog.text


def test_half_a_character_in_the_transcript_holds_up_no_answer(gateway, begin, work, monkeypatch):
    monkeypatch.setattr("raven_reliability.agents.openclaw.gateway.CALL_SECONDS", 1)
    turn = begin()
    gateway.session.add("toolResult", "cut short \ud83d")
    gateway.finish("done \ud83d")
    assert work(turn).reply.startswith("done")


@pytest.mark.parametrize("front", [refuse("INVALID_REQUEST"), lambda *_: {}], ids=["refused", "unreadable"])
def test_a_look_that_fails_does_not_invite_a_retry_of_a_run_that_goes_on(gateway, begin, work, front):
    turn = begin()
    gateway.front["chat.history"] = front
    work(lambda: not gateway.front)
    gateway.finish("done")
    work(turn)
    assert said() == ["done"]


def test_an_answer_that_was_cut_off_does_not_invite_a_retry_as_if_nothing_was_done(gateway, begin, work):
    turn = begin()
    gateway.finish("I have paid", stop="length")
    work(turn)
    assert BEGUN in said()[-1]


def test_a_refused_message_fails_without_the_gateways_words(gateway, work, caplog):
    gateway.front["chat.send"] = refuse("INVALID_REQUEST")
    assert work(TurnFactory()).reason == "agent_rejected"
    assert "quote a sender" not in f"{caplog.text} {said()} {list(Lease.objects.values())}"


def test_a_turn_waits_while_the_gateway_is_down_or_at_its_limit(gateway, work):
    gateway.down()
    turn = TurnFactory(text="hello")
    work(lambda: fresh(turn).reason == "unreachable")
    gateway.front["chat.send"] = refuse("UNAVAILABLE")
    gateway.up()
    work(lambda: gateway.started)
    gateway.finish("done")
    work(turn)
    assert (said(), len(gateway.called("chat.send"))) == (["done"], 2)


def test_a_bad_token_holds_the_agent_until_it_works(gateway, work):
    gateway.token, turn = "another", TurnFactory()
    work(lambda: fresh(turn).phase == "held")
    assert AgentHold.objects.get().code == "bad_key"
    gateway.token = TOKEN
    work(lambda: gateway.started)
    gateway.finish("done")
    assert work(turn).reply == "done"


@pytest.mark.parametrize(
    ("change", "ok", "words"),
    [({}, True, "takes the token"), ({"token": "another"}, False, "api_key"), ({"scopes": []}, False, "loopback")],
)
def test_doctor_says_what_to_mend(gateway, settings, change, ok, words):
    async def examine():
        async with open_session() as http:
            return await settings.AGENTS["assistant"].examine(http)

    vars(gateway).update(change)
    (finding,) = asyncio.run(examine())
    assert (finding.ok, words in finding.text, gateway.started) == (ok, True, [])


def test_the_url_may_name_either_protocol():
    def read(url):
        return OpenClaw(kind="openclaw", url=url, api_key="key").url

    assert [read(f"{scheme}://localhost:1") for scheme in ("ws", "wss")] == [
        read(f"{scheme}://localhost:1") for scheme in ("http", "https")
    ]
    with pytest.raises(ValueError, match="ws://"):
        read("localhost:1")
