import pytest

from outbox.base.backoff import Backoff
from raven_reliability.agents.openclaw import work as following
from tests.agents.openclaw.real import TOKEN
from tests.agents.openclaw.stand_in import StandIn
from tests.factories import TurnFactory
from turns.runners import questions


@pytest.fixture
def gateway(agent, monkeypatch):
    monkeypatch.setattr(following, "BETWEEN_CONNECTIONS", Backoff(0.02, 0.02))
    monkeypatch.setattr(following, "BETWEEN_LOOKS", Backoff(0.05, 0.05))
    monkeypatch.setattr(questions, "LOOK_EVERY_SECONDS", 0.02)
    with StandIn() as stand_in:
        keys = f'url = "ws://127.0.0.1:{stand_in.port}"\napi_key = "{TOKEN}"'
        agent(keys, kind="openclaw", shop='drafts = true\nwhile_busy = "steer"\ncommands = ["stop", "new"]')
        yield stand_in


@pytest.fixture
def begin(gateway, work):
    """Write a message, and return its turn once the gateway is running it."""

    def write(text="hello", **fields):
        before, turn = len(gateway.started), TurnFactory(text=text, **fields)
        work(lambda: len(gateway.started) > before)
        return turn

    return write


@pytest.fixture
def watch(gateway, work):
    """Let the run look at its session a few more times."""

    def look():
        before = len(gateway.called("chat.history"))
        work(lambda: len(gateway.called("chat.history")) > before + 2)

    return look
