import asyncio

import pytest
from aiohttp import web

from tests.factories import TurnFactory
from tests.fakes.model import Model, completion
from tests.harness.steps import deliver, fresh
from turns.models import Lease


@pytest.fixture
def serve(agent):
    with Model() as model:

        def configured(keys="", answer=None):
            agent(table=model.config(extra=keys))
            model.answer = answer
            return model

        yield configured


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


@pytest.mark.parametrize("response", [reset, lambda _: web.Response(status=429)], ids=["reset", "busy"])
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
