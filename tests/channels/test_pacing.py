"""Sends keep to a platform's rate, whatever delays them, and a mark never delays an answer."""

import asyncio
import random
from types import SimpleNamespace

import pytest

from outbox.transport import Outcome
from raven_reliability.channels import pacing

CHAT = pacing.Rate("chat 1", 1, 1, burst=2)


@pytest.fixture
def time(monkeypatch):
    time = SimpleNamespace(now=100.0)
    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: time.now))
    return time


async def instant():
    return Outcome(outcome="sent")


def wait(pacer, key, type="reply", rate=CHAT, call=instant):
    outcome = asyncio.run(pacer.send(SimpleNamespace(key=key, type=type), [rate], call))
    return None if outcome.outcome == "sent" else outcome.retry_after or "later"


def test_each_message_past_the_burst_gets_a_slot_of_its_own_and_keeps_it(time):
    pacer = pacing.Pacer()

    assert [wait(pacer, key) for key in "abcd"] == [None, None, 1, 2]
    assert wait(pacer, "e", rate=pacing.Rate("chat 2", 1, 1)) is None
    time.now += 1
    assert [wait(pacer, key) for key in "dc"] == [1, None]


def test_a_waiting_placeholder_takes_no_slot(time):
    pacer = pacing.Pacer()

    assert [wait(pacer, key, "progress") for key in "abcd"] == [None, None, "later", "later"]
    assert wait(pacer, "answer") == 1


def test_a_call_that_broke_off_is_counted_for_one_span_and_no_longer(time):
    async def broken():
        time.now += 5
        raise TimeoutError

    pacer, rate = pacing.Pacer(), pacing.Rate("chat 1", 1, 1)
    with pytest.raises(TimeoutError):
        wait(pacer, "a", rate=rate, call=broken)

    assert [wait(pacer, "mark", "progress", rate), wait(pacer, "b", rate=rate)] == ["later", 1]
    time.now += 1
    assert wait(pacer, "b", rate=rate) is None


@pytest.mark.parametrize("seed", range(5))
def test_no_stall_of_the_worker_or_the_network_shows_the_platform_more_than_its_rate(time, seed):
    pacer, chance, arrivals = pacing.Pacer(), random.Random(seed), []

    async def pause(seconds):
        ends_at = time.now + seconds + chance.choice([0, 0, 0.05, 0.6]) * chance.random()
        while time.now < ends_at:
            await asyncio.sleep(0)

    async def deliver(key, chat):
        async def call():
            await pause(0)
            arrivals.append((chat, time.now))
            await pause(0)
            return Outcome(outcome="sent")

        rates = [pacing.Rate(f"chat {chat}", 1, 1), pacing.Rate("all", 25, 1, burst=5)]
        while seconds := (await pacer.send(SimpleNamespace(key=key, type="reply"), rates, call)).retry_after:
            await pause(seconds)

    async def flood():
        all_sent = asyncio.gather(*(deliver(key, key % 50) for key in range(150)))
        while not all_sent.done() and time.now < 130:
            await asyncio.sleep(0)
            time.now += chance.uniform(0.3, 1.5) if chance.random() < 0.02 else 0.02

    asyncio.run(flood())

    spans = [[chat for chat, at in arrivals if start <= at < start + 1] for _, start in arrivals]
    assert len(arrivals) == 150
    assert max(map(len, spans)) <= 29
    assert all(len(chats) == len(set(chats)) for chats in spans)
