import pytest

from raven_reliability.worker.loop import Loop
from tests.harness.service import TOKEN
from tests.harness.steps import fresh
from tests.harness.waiting import until


@pytest.fixture
def agent(configure):
    """Configure the agent behind the pull channels `shop` and `other`, whose clients differ."""

    def apply(keys="", kind="echo", *, table=None, shop="", server=""):
        table = table or f'[agents.assistant]\nkind = "{kind}"'
        configure(f"""
            [server]
            {server}
            {table}
            {keys}
            [channels.shop]
            kind = "pull"
            agent = "assistant"
            {shop}
            [channels.other]
            kind = "pull"
            agent = "assistant"
            [clients.test]
            token = ["{TOKEN}", "next-token"]
            channels = ["shop"]
            [clients.other]
            token = "other-token"
            channels = ["other"]
        """)

    return apply


@pytest.fixture
def work(transactional_db):
    """Turn a worker's loop until a condition holds, or until a turn has ended or parked."""
    loops = []

    def turn_until(goal):
        if not loops:
            loops.append(Loop())

        def reached():
            loops[0].step(wait=0)
            if callable(goal):
                return goal()
            return (turn := fresh(goal)).state not in ("accepted", "running") and turn

        return until(reached)

    yield turn_until
    for loop in loops:
        loop.drain(0)
