"""A task at an A2A server is followed across real kills, and is never submitted twice."""

import asyncio
import time

import pytest

from tests.fakes.a2a import Agent
from tests.harness.configs import client
from tests.harness.waiting import until


@pytest.fixture
def remote():
    with Agent() as agent:
        yield agent


@pytest.fixture
def serve(make_service, receiver, remote):
    def start(keys=""):
        agent = f'[agents.assistant]\nkind = "a2a"\nurl = "{remote.url}"\n{keys}\n'
        return make_service(agent + receiver.config() + client("shop"), lease_seconds=1).start()

    return start


def test_a_task_finishes_across_five_kills_with_one_run_one_reply_and_no_notice(serve, remote, receiver):
    stalled = []

    async def stall(call, request, forward):
        if call["method"] not in stalled and call["method"] in ("SendMessage", "ListTasks"):
            await forward()
            stalled.append(call["method"])
            await asyncio.Event().wait()

    remote.front = stall
    service = serve()
    turn = service.say("slow")
    until(lambda: "SendMessage" in stalled)
    service.restart()  # before it learns the task's id
    until(lambda: "ListTasks" in stalled)  # the next kill falls in the middle of recovery
    for _ in range(4):
        service.kill()
        remote.methods.clear()
        service.start()
        until(lambda: "GetTask" in remote.methods)
    remote.go.set()
    assert service.wait_for(turn, "completed", "delivered")["runs"] == 1
    assert (remote.heard, receiver.seen()) == (["slow"], [("reply", "did slow")])


def test_an_answer_finished_in_an_outage_longer_than_the_time_limit_is_delivered(serve, remote, receiver):
    service = serve("deadline_seconds = 5")
    turn = service.say("slow")
    until(lambda: "GetTask" in remote.methods)
    service.kill()
    spent_at = time.monotonic() + 5
    remote.go.set()
    until(lambda: remote.finished and time.monotonic() > spent_at)
    service.start().wait_for(turn, "completed", "delivered")
    assert service.rows("SELECT last_look FROM turns_turn") == [(True,)]
    assert remote.methods.count("SendMessage") == 1
    assert (remote.heard, receiver.seen()) == (["slow"], [("reply", "did slow")])


def test_a_question_and_a_cancel_each_survive_a_kill(serve, remote, receiver):
    service = serve()
    asked, stopped = service.say("ask"), service.say("slow", conversation="c2")
    until(lambda: receiver.seen("question") and "slow" in remote.heard)
    service.restart("--only", "web")
    assert service.api("POST", f"/turns/{stopped}/cancel", {"runs": 1}).status == 200
    service.restart().say("yes")
    service.wait_for(asked, "completed", "delivered")
    until(lambda: remote.cancelled)
    assert sorted(remote.heard) == ["ask", "slow", "yes"]
    assert receiver.seen(conversation="c1").count(("question", "Sure?")) == 1
    assert receiver.replies() == ["noted\n\ndid yes"]
