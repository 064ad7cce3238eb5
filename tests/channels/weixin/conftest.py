import pytest

from raven_reliability.channels import weixin as channel
from raven_reliability.channels.pacing import Rate
from raven_reliability.worker.loop import Loop
from tests.fakes.weixin import FakeWeixin
from tests.harness.waiting import until


@pytest.fixture
def weixin():
    with FakeWeixin() as weixin:
        weixin.quota = 10
        yield weixin


@pytest.fixture
def start(transactional_db, configure, weixin, monkeypatch):
    """Start a worker in place of any earlier one, and return a function that steps it until a condition holds."""
    loops = []
    monkeypatch.setattr(channel, "ALL", Rate("all", 100, 1))

    def stop():
        while loops:
            loops.pop().drain(0)

    def start(agent="echo", **options):
        stop()
        configure(f'[agents.assistant]\nkind = "{agent}"\n{weixin.config(**options)}')
        loops.append(Loop())
        return lambda condition: until(lambda: (loops[0].step(0.01), condition())[1])

    yield start
    stop()
