"""Sends keep to a platform's rate, whatever delays them, and a mark never delays an answer."""

import asyncio
import random
from types import SimpleNamespace

import pytest

from outbox.transport import Outcome
from raven_reliability.channels import pacing

CHAT = pacing.Rate("chat 1", 1, 1, burst=2)
ALL = pacing.Rate("all", 25, 1, burst=5)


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
    pacer, rate = pacing.Pacer(), pacing.Rate("chat 1", 2, 2, burst=2)

    assert [wait(pacer, key, "progress", rate) for key in "abcd"] == [None, "later", "later", "later"]
    assert wait(pacer, "answer", rate=rate) is None


def test_a_call_that_broke_off_is_counted_for_one_span_and_no_longer(time):
    async def broken():
        time.now += 2
        raise TimeoutError

    pacer, rate = pacing.Pacer(), pacing.Rate("chat 1", 1, 1)
    with pytest.raises(TimeoutError):
        wait(pacer, "a", rate=rate, call=broken)

    assert [wait(pacer, "mark", "progress", rate), wait(pacer, "b", rate=rate)] == ["later", 1]
    time.now += 1
    assert wait(pacer, "b", rate=rate) is None


class Simulation:
    """Sends through one pacer, in virtual time. `delay` is each way's, and `tick` how far the clock moves at once."""

    def __init__(self, time, delay, tick=lambda: 0.02):
        self.time, self.delay, self.tick, self.began_at = time, delay, tick, time.now
        self.pacer, self.arrivals, self.attempts = pacing.Pacer(), {}, 0

    async def pause(self, seconds):
        ends_at = self.time.now + seconds
        while self.time.now < ends_at:
            await asyncio.sleep(0)

    async def deliver(self, key, *rates, type="reply", after=0, hangs=0):
        async def call():
            await self.pause(self.delay())
            self.arrivals[key] = self.time.now - self.began_at
            await self.pause(self.delay() + hangs)
            return Outcome(outcome="sent")

        while key not in self.arrivals:
            await self.pause(after)
            self.attempts += 1
            after = (await self.pacer.send(SimpleNamespace(key=key, type=type), rates, call)).retry_after or 0.1

    def run(self, sends):
        async def run():
            all_sent = asyncio.gather(*sends)
            while not all_sent.done():
                assert self.time.now < self.began_at + 60
                await asyncio.sleep(0)
                self.time.now += self.tick()
            await all_sent

        asyncio.run(run())


@pytest.mark.parametrize("seed", range(5))
def test_no_stall_of_the_worker_or_the_network_shows_the_platform_more_than_its_rate(time, seed):
    chance = random.Random(seed)
    simulation = Simulation(
        time,
        delay=lambda: chance.choice([0, 0, 0.05, 0.6]) * chance.random(),
        tick=lambda: chance.uniform(0.3, 1.2) if chance.random() < 0.02 else 0.02,
    )

    simulation.run(simulation.deliver(key, pacing.Rate(f"chat {key % 50}", 1, 1), ALL) for key in range(150))

    arrivals = simulation.arrivals
    spans = [[key % 50 for key, at in arrivals.items() if start <= at < start + 1] for start in arrivals.values()]
    assert max(map(len, spans)) <= 29
    assert all(len(chats) == len(set(chats)) for chats in spans)


def test_a_slow_platform_sets_off_no_storm_of_attempts(time):
    simulation = Simulation(time, delay=lambda: 0.25)

    simulation.run(simulation.deliver(key, ALL) for key in range(400))

    assert simulation.attempts < 3 * 400


def test_slow_placeholders_leave_room_for_an_answer(time):
    simulation, rate = Simulation(time, delay=lambda: 0), pacing.Rate("channel", 1, 1, burst=3)
    marks = [simulation.deliver(key, rate, type="progress", after=key, hangs=4) for key in range(10)]

    simulation.run([*marks, simulation.deliver("answer", rate, after=3.5)])

    assert simulation.arrivals["answer"] < 4


def test_a_hung_call_does_not_hold_up_the_rest_of_its_chat_until_it_times_out(time):
    simulation, rate = Simulation(time, delay=lambda: 0), pacing.Rate("chat", 1, 1)

    simulation.run([simulation.deliver("hung", rate, hangs=15), simulation.deliver("other topic", rate)])

    assert simulation.arrivals["other topic"] < 6
