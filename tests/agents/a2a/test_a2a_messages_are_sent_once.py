"""Whatever an A2A server does, the message is sent once and the sender hears how it ended."""

import asyncio
import json

import pytest
from aiohttp import web

from outbox.db import clock
from raven_reliability.worker.loop import Loop
from tests.agents.watching import drafts
from tests.factories import TurnFactory
from tests.fakes.a2a import Agent
from tests.harness.steps import fresh
from tests.harness.waiting import until
from turns.lifecycle import remote_cancels
from turns.models import AgentHold, RemoteCancel, Turn
from turns.operations.retry_and_cancel import cancel_turn, retry_turn


@pytest.fixture
def remote(configure, receiver):
    with Agent() as agent:

        def use(url=agent.url, keys="", shop=""):
            table = f'[agents.assistant]\nkind = "a2a"\nurl = "{url}"\n{keys}\n'
            configure(f"[server]\nlease_seconds = 2\n{table}{receiver.config(extra=shop)}")

        agent.use = use
        use()
        yield agent


@pytest.fixture
def work(transactional_db, remote):
    """Turn a worker's loop until a condition holds, or return a turn's state once it has ended or parked."""
    loop = Loop()

    def turn_until(goal):
        reached = goal if callable(goal) else lambda: fresh(goal).ended_at or fresh(goal).phase == "interrupted"
        until(lambda: (loop.step(wait=0), reached())[1])
        return None if callable(goal) else (fresh(goal).state, fresh(goal).reason)

    yield turn_until
    loop.drain(0)


def lose(*, delivered):
    async def front(call, request, forward):
        if call["method"] == "SendMessage":
            if delivered:
                await forward()
            request.transport.abort()
            return web.Response()

    return front


def test_a_task_is_found_when_the_answer_to_its_send_is_lost(work, remote):
    remote.front = lose(delivered=True)
    turns = [TurnFactory(text="one"), TurnFactory(text="two")]
    work(turns[1])
    assert ([fresh(turn).reply for turn in turns], remote.heard) == (["did one", "did two"], ["one", "two"])


def test_a_send_that_left_no_trace_parks(work, remote):
    remote.front = lose(delivered=False)
    assert work(TurnFactory()) == ("awaiting_confirmation", "interrupted")
    assert remote.methods.count("SendMessage") == 1


@pytest.mark.parametrize(("delivered", "state"), [(True, "completed"), (False, "awaiting_confirmation")])
def test_a_persons_answer_is_never_sent_twice(work, remote, receiver, delivered, state):
    turn = TurnFactory(text="ask")
    work(lambda: receiver.seen("question"))
    remote.front = lose(delivered=delivered)
    TurnFactory(text="yes")
    assert (work(turn)[0], remote.methods.count("SendMessage")) == (state, 2)


def test_an_answered_question_is_not_asked_again_but_a_new_one_is(work, remote, receiver):
    shown, held = [], []

    async def hasty(call, request, forward):
        """Acknowledge the last answer with the task as it stood, where the SDK would wait for a new status."""
        if "slow yes" in str(call):
            held.append(asyncio.create_task(forward()))
            return web.json_response({"result": {"task": shown[-1].get("task", shown[-1])}})
        response = await forward()
        shown.append(json.loads(response.body)["result"])
        return response

    remote.front = hasty
    turn = TurnFactory(text="ask")
    work(lambda: receiver.seen("question"))
    TurnFactory(text="ask again")
    work(lambda: len(receiver.seen("question")) == 2)
    remote.methods.clear()
    TurnFactory(text="slow yes")
    work(lambda: remote.methods.count("GetTask") > 2 or fresh(turn).state not in ("accepted", "running"))
    remote.go.set()
    assert (fresh(turn).state, work(turn)) == ("running", ("completed", ""))
    assert len(receiver.seen("question")) == 2


def test_outages_are_ridden_out_and_a_forgotten_task_is_reported(work, remote, receiver):
    remote.down()
    turn = TurnFactory(text="slow")
    work(lambda: fresh(turn).reason == "unreachable")
    remote.up()
    work(lambda: "GetTask" in remote.methods)
    remote.methods.clear()

    async def broken(call, request, forward):
        return web.Response(status=503) if len(remote.methods) < 3 else remote.forget()

    remote.front = broken
    assert (work(turn), remote.heard) == (("failed", "session_gone"), ["slow"])
    work(lambda: receiver.seen("notice"))


@pytest.mark.parametrize(("text", "code"), [("slow", "deadline"), ("ask", "unanswered")])
def test_a_task_that_we_stop_waiting_for_is_cancelled(work, remote, text, code):
    turn = TurnFactory(text=text)
    work(lambda: "task" in (fresh(turn).handle or {}) and (text == "slow" or fresh(turn).question))
    Turn.objects.update(deadline_at=clock.now())
    assert work(turn) == ("failed", code)
    work(lambda: remote.cancelled and not RemoteCancel.objects.exists())


def test_a_retry_does_not_lose_the_cancel_of_the_run_before(work, remote):
    turn = TurnFactory(text="slow")
    work(lambda: "GetTask" in remote.methods)
    first = fresh(turn).handle["task"]
    cancel_turn(turn.id, 1)
    retry_turn(turn.id, 1)
    work(lambda: remote.cancelled and len(remote.heard) == 2)
    remote.go.set()
    assert (work(turn), remote.cancelled, remote.finished) == (("completed", ""), [first], ["slow"])


def test_a_cancel_is_tried_a_bounded_number_of_times(work, remote, monkeypatch):
    monkeypatch.setattr(remote_cancels, "MAX_TRIES", 2)
    turn = TurnFactory(text="slow")
    work(lambda: "GetTask" in remote.methods)

    async def broken(call, request, forward):
        return web.Response(status=503)

    remote.front = broken
    cancel_turn(turn.id, 1)
    work(lambda: not RemoteCancel.objects.exists())
    assert remote.methods.count("CancelTask") == 2


def refusing_our_contexts(remote):
    async def picky(call, request, forward):
        if call["params"].get("message", {}).get("contextId") not in (None, *remote.contexts):
            return web.json_response({"jsonrpc": "2.0", "id": 1, "error": {"code": -32602, "message": "no"}})

    return picky


@pytest.mark.parametrize("refuses_ours", [False, True])
def test_each_conversation_keeps_one_context(work, remote, refuses_ours):
    remote.front = refusing_our_contexts(remote) if refuses_ours else None
    for conversation, text in [("a", "one"), ("b", "no task"), ("a", "two"), ("b", "three")]:
        assert work(TurnFactory(conversation=conversation, text=text)) == ("completed", "")
    a, b, *later = remote.contexts
    assert a != b
    assert later == [a, b]


@pytest.mark.parametrize("refuses_ours", [False, True])
def test_new_starts_a_new_context(work, remote, refuses_ours):
    remote.use(shop='commands = ["new"]')
    remote.front = refusing_our_contexts(remote) if refuses_ours else None
    work([TurnFactory(text=text) for text in ("one", "two", "/new", "three", "four")][-1])
    one, two, three, four = remote.contexts
    assert one == two != three == four


def test_the_agent_is_told_who_speaks_but_gets_an_answer_alone(work, remote, receiver):
    file = {"url": f"{remote.url}/a.png"}
    turn = TurnFactory(text="ask", sender_name="Ada", quotes=[{"text": "disk full"}], attachments=[file])
    work(lambda: receiver.seen("question"))
    TurnFactory(text="yes", sender_name="Ada")
    work(turn)
    assert remote.heard == ["[Quoted]\n> disk full\n\nAda (sender-1): ask", "yes"]


def test_a_tasks_status_is_the_activity_and_its_artifacts_are_the_draft(work, remote, receiver):
    remote.use(shop="drafts = true")
    turn = TurnFactory(text="report")
    for draft in [("", "Reading the logs"), ("All ", ""), ("All is ", "")]:
        work(lambda draft=draft: drafts() == [draft])
        remote.go.set()
    work(turn)
    work(receiver.replies)
    assert receiver.replies() == ["All is well."]


def test_the_endpoint_gets_the_key_and_files_cross_both_ways(work, remote, receiver):
    async def guard(call, request, forward):
        return None if request.headers.get("Authorization") == "Bearer key" else web.Response(status=401)

    remote.front = guard
    assert work(TurnFactory()) == ("failed", "http_401")
    assert AgentHold.objects.get().code == "http_401"
    remote.use(f"{remote.url}/rpc", 'api_key = "key"')
    file = {"url": f"{remote.url}/a.png", "name": "a.png", "type": "image/png"}
    TurnFactory(attachments=[file])
    work(receiver.replies)
    assert receiver.calls[-1]["data"]["attachments"] == [file]


@pytest.mark.parametrize("method", ["SendMessage", "GetTask"])
def test_a_malformed_answer_fails_its_turn_and_the_queue_moves_on(work, remote, method):
    bodies = [b"<html>", b"[]", b'{"result": {}}', b'{"result": {"id": 1, "task": []}}', b"[" * 10**5, b" " * 2**24]

    async def garble(call, request, forward):
        return web.Response(body=bodies[0]) if call["method"] == method else None

    remote.front = garble
    while bodies:
        assert work(TurnFactory(text="slow")) == ("failed", "bad_answer" if bodies[1:] else "answer_too_large")
        bodies.pop(0)
    remote.front = None
    assert work(TurnFactory(text="huge")) == ("failed", "answer_too_large")
    assert work(TurnFactory(text="fail")) == ("failed", "agent_failed")
    assert work(TurnFactory()) == ("completed", "")


def texts(receiver):
    return [call["data"]["text"] for call in receiver.calls]


def test_a_request_for_authorization_is_shown_once_and_the_task_is_followed(work, remote, receiver):
    turn = TurnFactory(text="pay")
    work(lambda: receiver.calls and remote.methods.count("GetTask") > 3)
    remote.go.set()
    assert work(turn) == ("completed", "")
    work(lambda: len(receiver.calls) > 1)
    assert (texts(receiver), remote.heard) == (["Approve at the link.", "did pay"], ["pay"])


def test_an_artifact_from_before_the_question_does_not_hide_the_closing_message(work, receiver):
    turn = TurnFactory(text="draft")
    work(lambda: receiver.calls)
    TurnFactory(text="send")
    work(turn)
    assert (texts(receiver)[0], fresh(turn).reply) == ("the draft\n\nSend it?", "Sent.")


def test_words_that_came_only_while_it_worked_are_the_reply(work):
    turn = TurnFactory(text="mumble")
    work(turn)
    assert fresh(turn).reply == "It is 42."


def test_the_cards_newest_interface_and_its_tenant_are_used_and_null_is_no_fault(work, remote):
    ways = [
        {"url": "http://agent.invalid/old", "protocolBinding": "JSONRPC", "protocolVersion": "0.3"},
        {"url": "http://agent.invalid/rpc", "protocolBinding": "JSONRPC", "protocolVersion": "1.0", "tenant": "t1"},
    ]
    remote.card, seen = {"supportedInterfaces": ways}, set()

    async def sloppy(call, request, forward):
        seen.add((request.path, call["params"].get("tenant")))
        body = json.loads((await forward()).body)
        body["result"].get("task", body["result"])["history"] = None
        return web.json_response(body)

    remote.front = sloppy
    assert (work(TurnFactory()), seen) == (("completed", ""), {("/rpc", "t1")})
