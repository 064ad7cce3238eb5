import asyncio
from threading import Event

import pytest

from outbox.models import Attempt, Channel
from raven_reliability.agents.a2a.runner import A2A
from raven_reliability.agents.echo import Echo
from raven_reliability.channels.telegram import Telegram
from raven_reliability.worker.loop import Loop
from tests.factories import TurnFactory
from tests.harness.steps import check_in, claim, deliver, fresh
from tests.harness.waiting import until
from turns.models import Heartbeat, Lease, RemoteCancel
from turns.monitoring.overview import read_overview
from turns.operations.retry_and_cancel import cancel_turn
from turns.runners.base import Question, Reply
from turns.runners.questions import ask_and_wait

pytestmark = pytest.mark.usefixtures("transactional_db")

CONFIG = """
server = { lease_seconds = 0.5 }
agents.assistant = { kind = "echo" }
channels.shop = { kind = "telegram", agent = "assistant", bot_token = "1:a", api_url = "http://127.0.0.1:9", allow_from = ["1"] }
channels.desk = { kind = "webhook", agent = "assistant", url = "http://127.0.0.1:9/", secret = "whsec_c2VjcmV0" }
"""  # noqa: E501
TIDY_AGENT = """
import asyncio
from pathlib import Path

async def answer(run):
    Path("began").touch()
    try:
        await asyncio.sleep(600)
    finally:
        Path("stopped").touch()
        for _ in range(6000):
            if Path("may-end").exists():
                break
            await asyncio.sleep(0.01)
"""


def test_it_neither_listens_sends_claims_nor_sweeps_but_holds_a_run_through_its_question(configure, monkeypatch):
    may_ask = Event()

    async def run(self, run, http, line):
        await asyncio.to_thread(may_ask.wait, 60)
        await ask_and_wait(line, "sure", Question("Sure?"))
        return Reply("done")

    monkeypatch.setattr(Echo, "run", run)
    monkeypatch.setattr(Telegram, "listen", lambda *_: asyncio.sleep(600))
    configure(CONFIG)
    loop, turn = Loop(), TurnFactory(channel="desk")

    def step_until(goal):
        until(lambda: (loop.step(wait=0), goal())[1])

    try:
        step_until(lambda: loop.is_busy and Channel.objects.get(name="shop").listener)
        loop.retire()
        anothers = TurnFactory(channel="desk", conversation="c2")
        claim()
        waiting = TurnFactory(channel="desk", conversation="c3")
        may_ask.set()
        step_until(lambda: fresh(turn).reason == "question")
        ours, theirs = Lease.objects.get(turn=turn), Lease.objects.get(turn=anothers)
        step_until(lambda: (fresh(ours).expires_at - theirs.expires_at).total_seconds() > 1)

        assert (loop.is_busy, Channel.objects.get(name="shop").listener) == (True, "")
        assert (fresh(anothers).state, fresh(waiting).state, Attempt.objects.count()) == ("running", "accepted", 0)
        assert deliver("desk") == [("question", "Sure?")]
        TurnFactory(channel="desk", text="yes")
        step_until(lambda: not loop.is_busy)
        assert fresh(turn).reply == "done"
    finally:
        loop.drain(0)


@pytest.fixture
def make_loop():
    loops = []
    yield lambda: (loops.append(Loop()), loops[-1])[1]
    for loop in loops:
        loop.drain(0)


def step_until(loop, goal):
    until(lambda: (loop.step(wait=0), goal())[1])


def test_it_does_not_hide_that_no_worker_takes_new_work(make_loop, client):
    (loop := make_loop()).step(wait=0)
    assert (client.get("/readyz").status_code, read_overview().workers) == (200, 1)

    loop.retire()
    for _ in range(2):
        step_until(loop, lambda: Heartbeat.objects.exists())
        assert (client.get("/readyz").status_code, read_overview().workers) == (503, 0)
        Heartbeat.objects.all().delete()  # its next beat is then like the first after an outage


def test_it_stays_for_a_remote_cancel_that_it_has_begun(make_loop, configure, monkeypatch):
    began, may_end = Event(), Event()

    async def cancel(self, handle, http):
        began.set()
        return await asyncio.to_thread(may_end.wait, 60)

    monkeypatch.setattr(A2A, "cancel", cancel)
    configure("""
        agents.assistant = { kind = "a2a", url = "http://127.0.0.1:9/" }
        channels.shop = { kind = "pull", agent = "assistant" }
    """)
    turn = TurnFactory()
    check_in(claim()[0].lease_id, start=True, handle="task-1")
    cancel_turn(turn.id, 1)
    step_until(loop := make_loop(), began.is_set)

    loop.retire()
    loop.step(wait=0)
    was_busy = loop.is_busy
    may_end.set()
    step_until(loop, lambda: not loop.is_busy)

    assert (was_busy, RemoteCancel.objects.count()) == (True, 0)


def test_it_leaves_a_python_call_that_was_stopped_its_time_to_clean_up(make_loop, agent, monkeypatch, tmp_path):
    (tmp_path / "tidy_agent.py").write_text(TIDY_AGENT)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("raven_reliability.agents.python.process.STOP_SECONDS", 60)
    agent('target = "tidy_agent.answer"', "python")
    turn = TurnFactory()
    step_until(loop := make_loop(), (tmp_path / "began").exists)

    loop.retire()
    cancel_turn(turn.id, 1)
    step_until(loop, lambda: (tmp_path / "stopped").exists() and not loop.runs.held)
    assert loop.is_busy

    (tmp_path / "may-end").touch()
    step_until(loop, lambda: not loop.is_busy)


def test_a_python_call_that_is_stuck_does_not_keep_it(make_loop, agent, monkeypatch, tmp_path):
    (tmp_path / "tidy_agent.py").write_text(TIDY_AGENT)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("raven_reliability.agents.python.process.STOP_SECONDS", 0.1)
    agent('target = "tidy_agent.answer"', "python")
    turn = TurnFactory()
    step_until(loop := make_loop(), (tmp_path / "began").exists)

    loop.retire()
    cancel_turn(turn.id, 1)
    step_until(loop, lambda: not loop.is_busy)
