"""A transfer is one call after another, and a busy worker's round is long."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from raven_reliability.worker.loop import Loop
from tests.harness.waiting import until


def test_calls_that_follow_each_other_share_a_round(transactional_db, monkeypatch):
    loop, made = Loop(), []

    async def transfer():
        for chunk in range(3):
            await loop.calls(lambda chunk=chunk: made.append(chunk))

    def slow_duty():
        until(lambda: list(loop.calls._requests._reports) or transferring.done())

    for duty in ("_take_over", "_alert", "_claim"):
        monkeypatch.setattr(loop, duty, slow_duty)
    with ThreadPoolExecutor(1) as thread:
        transferring = thread.submit(asyncio.run, transfer())
        loop.step(wait=0)
        in_one_round = list(made)
        until(lambda: not loop.calls.commit() and transferring.done())
    loop.drain(0)

    assert in_one_round == [0, 1, 2]
