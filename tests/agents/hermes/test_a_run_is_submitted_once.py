"""Whatever hermes does, a message runs once, and its sender hears how it ended."""

import asyncio

import pytest
from aiohttp import web

from outbox.base.http import open_session
from tests.agents.watching import drafts
from tests.factories import TurnFactory
from tests.fakes.hermes import KEY
from tests.harness.steps import fresh
from turns.models import AgentHold, RemoteCancel
from turns.operations.retry_and_cancel import cancel_turn


def is_submission(request):
    return request.path == "/v1/runs"


def gated(remote, *, cut=False):
    async def script(run):
        if cut:
            run.cut_stream()
        await remote.gate("go")
        return "done"

    return script


@pytest.mark.parametrize("lost", ["connection", "proxy", "garbled"])
def test_a_submission_that_may_have_arrived_is_never_resent(remote, work, lost):
    async def front(request, forward):
        if is_submission(request):
            await forward()
            if lost == "connection":
                request.transport.abort()
            return web.Response(status=503 if lost == "proxy" else 202)

    remote.front = front
    assert (work(TurnFactory()).phase, len(remote.runs)) == ("interrupted", 1)


@pytest.mark.parametrize(("status", "code"), [(429, "rate_limit_exceeded"), (503, "gateway_draining")])
def test_a_turn_waits_while_hermes_is_full_or_draining(remote, work, receiver, status, code):
    refusals = [web.json_response({"error": {"code": code}}, status=status)]

    async def front(request, _):
        return refusals.pop() if refusals and is_submission(request) else None

    remote.front = front
    TurnFactory(text="hi")
    work(receiver.replies)
    assert (receiver.seen(), refusals, len(remote.runs)) == ([("reply", "re: hi")], [], 1)


def test_a_history_that_cannot_be_read_is_waited_for_and_not_left_out(remote, work):
    work(TurnFactory(text="one"))
    refusals = [web.Response(status=503)]

    async def front(request, _):
        return refusals.pop() if refusals and request.path.endswith("/messages") else None

    remote.front = front
    work(TurnFactory(text="two"))
    assert [one["content"] for one in remote.runs[1].body["conversation_history"]] == ["one", "re: one"]


def test_a_refused_key_holds_the_turn_until_it_works(remote, work):
    remote.key = "another"
    turn = TurnFactory(text="hi")
    work(lambda: fresh(turn).phase == "held")
    remote.key = KEY
    assert (work(turn).reply, AgentHold.objects.count()) == ("re: hi", 0)


def test_a_run_is_followed_through_a_cut_stream_an_outage_and_a_refused_key(remote, work):
    troubles = [web.Response(status=401), web.Response(status=502), web.Response(text="<html>")]

    async def front(request, _):
        return troubles.pop() if troubles and remote.runs and request.path.endswith(remote.runs[0].id) else None

    remote.front, remote.script = front, gated(remote, cut=True)
    turn = TurnFactory()
    work(lambda: not troubles)
    remote.opened.add("go")
    assert (work(turn).reply, len(remote.runs)) == ("done", 1)


@pytest.mark.parametrize(("finished", "ending"), [(True, ("done", "")), (False, ("", "session_gone"))])
def test_a_forgotten_run_is_answered_from_its_session_only_if_it_finished(remote, work, finished, ending):
    work(TurnFactory(text="earlier"))

    async def script(run):
        remote.forgotten = True
        run.cut_stream()
        if not finished:
            await remote.gate("never")
        return "done"

    remote.script = script
    turn = work(TurnFactory())
    assert (turn.reply, turn.reason) == ending


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        (RuntimeError("HTTP 402: sk-secret"), "agent_failed"),
        ("I apologize, but I encountered repeated errors: sk-secret", "agent_failed"),
        ("", "empty_answer"),
        (None, "empty_answer"),
    ],
)
def test_a_failure_is_told_without_its_text(remote, work, receiver, caplog, output, reason):
    async def script(_):
        if isinstance(output, Exception):
            raise output
        return output

    remote.script = script
    turn = TurnFactory()
    work(receiver.seen)
    assert (fresh(turn).state, fresh(turn).reason) == ("failed", reason)
    assert "sk-secret" not in f"{receiver.calls} {caplog.text}"


@pytest.mark.parametrize("named", [True, False])
def test_a_stop_reaches_hermes_even_before_the_run_is_named(remote, work, named):
    async def front(request, forward):
        if is_submission(request) and not named:
            response = await forward()
            await remote.gate("name it")
            return response

    remote.front, remote.script = front, gated(remote)
    turn = TurnFactory()
    work(lambda: fresh(turn).handle if named else remote.runs)
    cancel_turn(turn.id, 1)
    work(lambda: fresh(turn).delivery.state == "delivered")  # by now the worker has cancelled its task
    remote.opened.add("name it")
    work(lambda: remote.runs[0].status == {"status": "cancelled"} and not RemoteCancel.objects.exists())


def test_the_next_run_begins_only_after_a_stopped_one_has_ended(remote, work):
    refusals, earlier = [web.Response(status=502)], []

    async def front(request, _):
        if is_submission(request):
            earlier.extend(run.status["status"] for run in remote.runs)
        return refusals.pop() if refusals and request.path.endswith("/stop") else None

    remote.front, remote.script = front, gated(remote)
    turn = TurnFactory()
    work(lambda: fresh(turn).handle)
    cancel_turn(turn.id, 1)
    work(lambda: not refusals)
    remote.script = None
    work(TurnFactory())
    assert earlier == ["cancelled"]


def test_a_draft_shows_the_words_so_far_and_the_tool_without_its_arguments(remote, work):
    async def script(run):
        for delta in ("Let me", " look."):
            run.send("message.delta", delta=delta)
        run.send("tool.started", tool="terminal", preview="curl -u me:secret")
        await remote.gate("go")
        run.send("tool.completed", tool="terminal")
        await remote.gate("never")

    remote.use(shop="drafts = true\nplaceholder_after_seconds = 0")
    remote.script = script
    TurnFactory()
    work(lambda: drafts() == [("Let me look.", "terminal")])
    remote.opened.add("go")
    work(lambda: drafts() == [("Let me look.", "")])


def test_doctor_says_what_to_mend(remote):
    async def examine(url):
        async with open_session() as http:
            (finding,) = await remote.use(url=url).examine(http)
        return finding.ok, finding.text

    assert asyncio.run(examine(f"{remote.url}/v1/")) == (True, "hermes answers, and takes the key")
    remote.key = "another"
    assert "API_SERVER_KEY" in asyncio.run(examine(remote.url))[1]
    remote.key = KEY
    assert "does not answer as hermes does" in asyncio.run(examine(f"{remote.url}/elsewhere"))[1]
    remote.down()
    assert "API_SERVER_ENABLED" in asyncio.run(examine(remote.url))[1]
    assert remote.runs == []
