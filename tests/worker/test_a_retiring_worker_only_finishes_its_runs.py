import asyncio
from threading import Event

import pytest

from outbox.models import Attempt, Channel
from raven_reliability.agents.echo import Echo
from raven_reliability.channels.telegram import Telegram
from raven_reliability.worker.loop import Loop
from tests.factories import TurnFactory
from tests.harness.steps import claim, deliver, fresh
from tests.harness.waiting import until
from turns.models import Lease
from turns.runners.base import Question, Reply
from turns.runners.questions import ask_and_wait

pytestmark = pytest.mark.usefixtures("transactional_db")

CONFIG = """
server = { lease_seconds = 0.5 }
agents.assistant = { kind = "echo" }
channels.shop = { kind = "telegram", agent = "assistant", bot_token = "1:a", api_url = "http://127.0.0.1:9", allow_from = ["1"] }
channels.desk = { kind = "webhook", agent = "assistant", url = "http://127.0.0.1:9/", secret = "whsec_c2VjcmV0" }
"""  # noqa: E501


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
