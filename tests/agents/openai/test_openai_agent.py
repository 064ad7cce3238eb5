import asyncio

import pytest
from aiohttp import web

from outbox.db.clock import after, now
from tests.factories import TurnFactory
from tests.fakes.model import completion
from tests.harness.steps import claim, deliver, fresh, perform_one
from turns.models import Lease, Turn
from turns.monitoring.concerns import find_concerns
from turns.monitoring.overview import read_overview
from turns.recovery.sweep import sweep
from turns.runners.base import NotSent
from turns.runners.verbs import Hold
from turns.runs.results import finish


def always(response):
    async def answer(body, request):
        return response(request)

    return answer


def reset(request):
    request.transport.abort()
    return web.Response()


def converse(work, *texts):
    turns = [TurnFactory(text=text) for text in texts]
    work(turns[-1])
    return [fresh(turn).reason or fresh(turn).state for turn in turns]


def test_the_model_gets_the_system_prompt_and_its_own_conversations_latest_turns(serve, work):
    model = serve('system = "be brief"\nhistory_turns = 2\napi_key = "key-1"')
    work(TurnFactory(conversation="elsewhere", text="x"))
    converse(work, "a", "b", "c", "d")
    assert model.prompts()[1] == ["be brief", "a"]
    assert model.prompts()[-1] == ["be brief", "b", "re: b", "c", "re: c", "d"]
    assert [message["role"] for message in model.calls[2]["messages"]] == ["system", "user", "assistant", "user"]
    assert (model.calls[0]["model"], model.calls[0]["headers"]["Authorization"]) == ("tiny", "Bearer key-1")
    assert deliver()[-1] == ("reply", "re: d")


def test_a_session_header_is_stable_for_a_conversation_and_replaces_history(serve, work):
    model = serve('session_header = "X-Session"')
    for conversation in ("会話\r\n1", "会話\r\n1", "other"):
        work(TurnFactory(conversation=conversation, text="hi"))
    first, second, third = (call["headers"]["X-Session"] for call in model.calls)
    assert first == second != third
    assert model.prompts() == [["hi"]] * 3


def test_a_server_that_is_down_for_a_while_costs_no_turn(serve, work, clock):
    model = serve()
    model.down()
    turn = TurnFactory(text="hi")
    for tries in range(1, 8):
        clock.advance(4)
        work(lambda tries=tries: Lease.objects.filter(outcome="not_sent").count() == tries)
        clock.instant = fresh(turn).due_at
    model.up()
    assert work(turn).state == "completed"
    assert (len(model.calls), deliver()) == (1, [("reply", "re: hi")])


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        (lambda _: web.Response(status=500, text="private"), "http_500"),
        (lambda _: web.Response(status=429), "http_429"),
        (lambda _: web.Response(status=307, headers={"Location": "/v1/chat/completions"}), "http_307"),
        (reset, "interrupted"),
        (lambda _: web.Response(text="<html>private"), "bad_answer"),
        (lambda _: web.Response(text="[" * 200_000), "bad_answer"),
        (lambda _: web.json_response({"choices": []}), "bad_answer"),
        (lambda _: completion(7), "bad_answer"),
        (lambda _: completion(None, tool_calls=[{}]), "bad_answer"),
        (lambda _: completion("", "length"), "cut_off_by_length"),
        (lambda _: completion("<think>private", "length"), "cut_off_by_length"),
        (lambda _: completion("private", "content_filter"), "cut_off_by_content_filter"),
        (lambda _: completion("private", "tool_calls", tool_calls=[{}]), "bad_answer"),
        (lambda _: completion("private", "error"), "model_error"),
        (lambda _: web.json_response({"error": {"message": "private"}}), "model_error"),
        (lambda _: web.json_response({"error": {"message": "private", "code": 502}}), "http_502"),
        (lambda _: completion(None), "empty_answer"),
        (lambda _: completion(" ", reasoning_content="private"), "empty_answer"),
        (lambda _: completion("<think>private</think>"), "empty_answer"),
        (lambda _: completion("x" * 2**21), "answer_too_large"),
        (lambda _: web.Response(body=b" " * (2**23 + 1)), "answer_too_large"),
    ],
)
def test_an_agent_with_side_effects_gets_one_post_and_the_sender_a_notice(serve, work, response, reason):
    model = serve(answer=always(response))
    assert converse(work, "hi") == [reason]
    ((type, text),) = deliver()
    assert (len(model.calls), type) == (1, "notice")
    assert "private" not in text


@pytest.mark.parametrize(
    "response",
    [reset, *(lambda _, status=status: web.Response(status=status) for status in (429, 500, 529))],
    ids=["reset", "429", "500", "529"],
)
def test_a_replay_safe_agent_is_asked_again(serve, work, response):
    model = serve("replay_safe = true", always(lambda request: response(request) if len(model.calls) == 1 else None))
    assert converse(work, "hi") == ["completed"]
    assert (len(model.calls), deliver()) == (2, [("reply", "re: hi")])


async def small_context(body, request):
    if len(body["messages"]) <= 3:
        return None
    response = web.StreamResponse(status=400)
    await response.prepare(request)
    await response.write(b'{"error": {"message": ')
    await asyncio.sleep(0.05)  # so that the error arrives in two pieces
    await response.write(b'"the request exceeds the available context size"}}')
    return response


def test_a_replay_safe_agent_drops_the_oldest_history_on_overflow(serve, work):
    model = serve("replay_safe = true", small_context)
    assert converse(work, "a", "b", "c") == ["completed"] * 3
    assert model.prompts()[-1] == ["b", "re: b", "c"]


def test_any_other_agent_fails_once_on_overflow_and_starts_afresh(serve, work):
    model = serve(answer=small_context)
    assert converse(work, "a", "b", "c", "d") == ["completed", "completed", "context_too_long", "completed"]
    assert model.prompts()[3:] == [["d"]]


@pytest.mark.parametrize(
    ("content", "shown"),
    [
        ("\n<think>hm\n</think>\n\nYes.", "Yes."),
        ("Write <think>so</think>.", "Write <think>so</think>."),
        (
            [{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}, {"type": "text", "text": "Yes."}],
            "Yes.",
        ),
    ],
)
def test_only_the_answer_is_shown_and_remembered(serve, work, content, shown):
    model = serve(answer=always(lambda _: completion(content)))
    converse(work, "a", "b")
    assert (deliver()[0], model.prompts()[1]) == (("reply", shown), ["a", shown, "b"])


def test_half_an_answer_is_shown_as_cut_off_and_can_be_retried(serve, work, settings):
    model = serve(answer=always(lambda _: completion("It began", "length") if len(model.calls) == 1 else None))
    turn = work(TurnFactory(text="hi"))
    assert deliver() == [("reply", "It began"), ("notice", settings.NOTICES.cut_off_by_length)]
    TurnFactory(text="/retry")
    assert work(turn).reply == "re: hi"


def refusing_history(response):
    async def answer(body, request):
        return response(request) if "poison" in str(body["messages"][:-1]) else None

    return answer


def error(status, **fields):
    return web.json_response({"error": fields}, status=status)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("raven_reliability.agents.openai.runner.BUSY_SECONDS", 0)
    monkeypatch.setattr("raven_reliability.agents.openai.runner.RATE_LIMITED_SECONDS", 0)


@pytest.mark.parametrize("status", [400, 403, 422, 429, 500])
def test_nothing_in_its_history_fails_a_replay_safe_conversation(serve, work, impatient, status):
    serve("replay_safe = true", refusing_history(lambda _: error(status, message="Unheard of.")))
    assert converse(work, "poison", "a") == ["completed"] * 2


@pytest.mark.parametrize(
    ("response", "failures"),
    [
        (lambda _: error(400), ["http_400"]),
        (lambda _: error(400, code="content_filter"), ["content_filter"] * 2),
        (lambda _: web.Response(status=429, headers={"Retry-After": "1"}), ["http_429"] * 2),
        (lambda _: error(500), ["http_500"] * 2),
        (lambda _: completion("", "length"), ["cut_off_by_length"] * 2),
        (reset, ["interrupted"] * 2),
    ],
)
def test_nothing_in_its_history_keeps_any_other_conversation_failing(serve, work, response, failures):
    serve(answer=refusing_history(response))
    assert converse(work, "poison", *"abc"[: len(failures) + 1]) == ["completed", *failures, "completed"]


def test_a_history_that_makes_the_model_too_slow_is_dropped_too(serve, work):
    async def answer(body, request):
        await asyncio.sleep(60 * ("poison" in str(body["messages"][:-1])))

    serve(answer=answer)
    converse(work, "poison")
    for _ in range(2):
        turn = TurnFactory()
        work(lambda turn=turn: fresh(turn).started)
        Turn.objects.filter(id=turn.id).update(deadline_at=now())
        assert work(turn).reason == "deadline"
    assert converse(work, "a") == ["completed"]


@pytest.mark.parametrize("safe", ["true", "false"])
def test_a_passing_failure_costs_no_history(serve, work, safe):
    failures = [error(429), error(502), error(429)] if safe == "true" else [error(502)]
    model = serve(f"replay_safe = {safe}")
    converse(work, "a")
    model.answer = always(lambda _: failures.pop() if failures and model.prompts()[-1][-1] == "b" else None)
    converse(work, "b", "c")
    assert all(prompt[0] == "a" for prompt in model.prompts() if prompt[-1] in "bc")


def test_an_outage_costs_no_history(serve, work):
    model = serve()
    converse(work, "a")
    model.answer = always(lambda _: error(503))
    assert converse(work, "b", "c", "d") == ["http_503"] * 3
    model.answer = None
    converse(work, "e")
    assert model.prompts()[-1] == ["a", "re: a", "e"]


def test_a_message_that_alone_gets_a_500_fails_in_the_end(serve, work, impatient):
    async def answer(body, request):
        return error(500) if "poison" in str(body) else None

    serve("replay_safe = true", answer)
    assert converse(work, "poison", "a") == ["http_500", "completed"]


REFUSALS = {
    "bad_key": lambda _: error(401, code="invalid_api_key"),
    "no_credit": lambda _: error(429, type="insufficient_quota"),
    "unknown_model": lambda _: error(404, message='model "tiny" not found, try pulling it first'),
    "http_403": lambda _: web.Response(status=403),
}


@pytest.mark.parametrize(
    ("code", "safe"), [*(pytest.param(code, True, marks=pytest.mark.slow) for code in REFUSALS), ("bad_key", False)]
)
def test_an_agent_that_refuses_everyone_is_held_and_drains_once_it_is_mended(serve, work, settings, code, safe):
    model = serve(f"replay_safe = {str(safe).lower()}\nconcurrency = 1", always(REFUSALS[code]))
    refused, *waiting = (TurnFactory(conversation=name, text=f"private {name}") for name in "abb")
    work(lambda: fresh(waiting[0]).told_of_hold and len(model.calls) > 3)
    assert [(concern.kind, concern.code) for concern in find_concerns(read_overview())] == [("agent_held", code)]
    assert sum("private" in prompt[-1] for prompt in model.prompts()) == 1
    first = settings.NOTICES.agent_held if safe else settings.NOTICES.failure(code)
    assert sorted(deliver()) == sorted([("notice", first), ("notice", settings.NOTICES.agent_held)])
    assert not safe or fresh(refused).deadline_at > after(now(), 80_000)

    model.answer = None
    work(waiting[-1])
    assert work(refused).state == ("completed" if safe else "failed")
    assert [type for type, _ in deliver()] == ["reply"] * (2 + safe)
    assert not find_concerns(read_overview())


def test_a_refusal_of_one_message_holds_nobody(serve, work):
    async def answer(body, request):
        return error(403) if "poison" in str(body) else None

    serve("replay_safe = true", answer)
    assert converse(work, "poison", "a") == ["http_403", "completed"]


def test_a_message_that_is_too_long_by_itself_costs_a_replay_safe_agent_no_history(serve, work):
    async def answer(body, request):
        return error(413) if "huge" in str(body) else None

    model = serve("replay_safe = true", answer)
    assert converse(work, "a", "huge", "b") == ["completed", "context_too_long", "completed"]
    assert model.prompts()[-1] == ["a", "re: a", "b"]


def test_a_turn_that_was_backing_off_when_the_hold_began_is_kept_too(serve, clock, db):
    serve("replay_safe = true")
    early, late = TurnFactory(), TurnFactory(conversation="c2")
    backing_off, refused = claim()
    finish([(backing_off.lease_id, NotSent("unreachable", 60))])
    perform_one(refused.lease_id, Hold(code="bad_key"))
    finish([(refused.lease_id, NotSent("bad_key"))])
    for _ in range(2):
        sweep(clock.now())
        clock.advance(3600)
    assert (fresh(early).state, fresh(late).state) == ("accepted", "accepted")
