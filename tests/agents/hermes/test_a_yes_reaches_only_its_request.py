"""hermes's requests for approval have no ids, so any doubt about which one is pending is a no."""

import asyncio
import time

import pytest
from aiohttp import web
from markdown_it import MarkdownIt

from tests.factories import TurnFactory
from tests.harness.steps import fresh
from turns.notices import Notices
from turns.runners.approvals import approval_question

NOTICES = Notices()


@pytest.fixture
def asked(remote, work, receiver):
    """Start a turn with a script, and wait until its question is shown."""

    def start(script):
        remote.script = script
        turn = TurnFactory()
        work(lambda: receiver.seen("question"))
        return turn

    return start


@pytest.fixture
def replies(work, receiver):
    def all_of(turn):
        work(lambda: work(turn).delivery.state == "delivered")
        *notices, reply = receiver.seen("notice", "reply")
        assert {type for type, _ in notices} <= {"notice"}  # or a program would take ours for the agent's words
        return [text for _, text in (*notices, reply)]

    return all_of


async def one_request(run):
    return await run.request("rm -rf /srv/a", description="recursive delete")


def test_each_request_gets_its_own_answer_and_nothing_wider_than_once(asked, replies, remote, work, receiver):
    async def script(run):
        return f"{await one_request(run)} {await run.request('rm -rf /srv/b')}"

    turn = asked(script)
    TurnFactory(text="1")
    work(lambda: len(receiver.seen("question")) == 2)
    TurnFactory(text="deny")
    assert (replies(turn), remote.decisions) == (["once deny"], ["once", "deny"])
    first, second = (text for _, text in receiver.seen("question"))
    assert ("/srv/a" in first, "recursive delete" in first, "/srv/b" in second) == (True, True, True)


def test_an_unanswered_request_is_denied_before_hermes_gives_up(replies, remote):
    remote.use("approval_seconds = 1")
    remote.script = one_request
    assert replies(TurnFactory()) == [NOTICES.approval_expired, "deny"]


@pytest.mark.parametrize("doubt", ["the stream breaks", "the run moves on", "another request comes"])
def test_a_question_is_withdrawn_and_denied_once_it_is_in_doubt(asked, replies, remote, receiver, doubt):
    async def script(run):
        decisions = [run.request("rm -rf /srv/a")]
        await remote.gate("go")
        if doubt == "the stream breaks":
            run.cut_stream()
        elif doubt == "the run moves on":
            run.send("tool.completed")
        else:
            decisions.append(run.request("rm -rf /srv/b"))
        return " ".join(set(await asyncio.gather(*decisions)))

    turn = asked(script)
    remote.opened.add("go")
    *notices, reply = replies(turn)
    assert (set(notices), reply, len(receiver.seen("question"))) == ({NOTICES.approval_denied}, "deny", 1)


def test_a_yes_is_not_given_to_a_later_request_that_a_stalled_stream_hides(asked, replies, remote):
    async def script(run):
        run.request("rm -rf /srv/a", timestamp=time.time() - 5).cancel()
        run.send = lambda *_, **__: None
        return await run.request("rm -rf /")

    turn = asked(script)
    TurnFactory(text="Allow once")
    assert replies(turn) == [NOTICES.approval_denied, "deny"]


def test_a_yes_is_not_given_to_a_request_that_we_heard_of_late(asked, replies):
    async def script(run):
        decision = run.request("rm -rf /srv/a", timestamp=time.time() - 58)
        run.status["updated_at"] -= 58
        return await decision

    turn = asked(script)
    TurnFactory(text="Allow once")
    assert replies(turn) == [NOTICES.approval_denied, "deny"]


def test_a_yes_that_may_have_arrived_is_not_repeated_and_nothing_more_is_granted(asked, replies, remote):
    async def front(request, forward):
        if request.path.endswith("/approval") and not remote.decisions:
            await forward()
            return web.Response(status=502)

    async def script(run):
        return f"{await one_request(run)} {await run.request('rm -rf /srv/b')}"

    remote.front = front
    turn = asked(script)
    TurnFactory(text="Allow once")
    assert replies(turn) == [NOTICES.approval_unconfirmed, NOTICES.approval_denied, "once deny"]


@pytest.mark.parametrize("unseen", ["the stream has gone", "no command", "too long to show"])
def test_a_request_that_cannot_be_shown_is_denied(replies, remote, receiver, unseen):
    async def script(run):
        if unseen == "the stream has gone":
            run.cut_stream()
        return await run.request({"no command": "", "too long to show": "x " * 20_000}.get(unseen, "ls"))

    remote.script = script
    assert (replies(TurnFactory()), receiver.seen("question")) == ([NOTICES.approval_denied, "deny"], [])


def test_a_stop_in_mid_question_stops_the_run(asked, remote, work):
    turn = asked(one_request)
    TurnFactory(text="/stop")
    work(lambda: remote.runs[0].status == {"status": "cancelled"})
    assert (fresh(turn).state, remote.decisions) == ("cancelled", [])


def test_a_command_is_shown_as_it_is():
    command = "echo ```\n```\n**safe** [a](b) \u202e\r; rm -rf /"
    blocks = [token.content for token in MarkdownIt().parse(approval_question(command, "", 1).text) if token.markup]
    assert blocks == ["echo ```\n```\n**safe** [a](b) \\u202e\\r; rm -rf /\n"]
