import pytest

from raven_reliability.worker.loop import Loop
from tests.fakes.telegram import FakeTelegram
from tests.harness.waiting import until


@pytest.fixture
def telegram():
    with FakeTelegram() as telegram:
        yield telegram


@pytest.fixture
def start(transactional_db, configure, telegram):
    """Start a worker, and return a function that steps it until a condition holds."""
    loops = []

    def stop():
        while loops:
            loops.pop().drain(0)

    def start(agent='kind = "echo"', **options):
        stop()
        configure(f"[agents.assistant]\n{agent}\n{telegram.config(**options)}")
        loops.append(Loop())
        return lambda condition: until(lambda: (loops[0].step(0.01), condition())[1])

    yield start
    stop()
