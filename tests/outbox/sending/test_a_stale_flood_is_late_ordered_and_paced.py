"""A channel returns after 15 hours, to 110 replies."""

import time

import pytest

from outbox.models import Channel, DeliveryRecord
from raven_reliability.worker.loop import Loop
from tests.factories import TurnFactory
from tests.fakes.telegram import FakeTelegram
from tests.harness import steps
from tests.harness.waiting import until


@pytest.mark.parametrize(
    ("chats", "replies"), [(range(1, 23), range(5)), (range(1, 56), range(2))], ids=["deep", "wide"]
)
@pytest.mark.slow
def test_replies_that_waited_15_hours_are_marked_late_in_order_and_within_the_rate(
    transactional_db, configure, clock, chats, replies
):
    read_at = time.monotonic()

    def run_until(condition):
        def step():
            nonlocal read_at
            before, read_at = read_at, time.monotonic()
            clock.advance(read_at - before)  # the platform counts its rates in real seconds
            loop.step(0.01)
            return condition()

        until(step, 180)

    with FakeTelegram() as telegram:
        channel = telegram.config(extra='while_busy = "queue"\nmerge_within_seconds = 0')
        configure(f'[agents.assistant]\nkind = "echo"\n{channel}')
        telegram.down()
        for number in replies:
            for chat in chats:
                TurnFactory(conversation=str(chat))
            for run in steps.claim():
                steps.complete(run, f"reply {number}")
        loop = Loop()
        try:
            # A send that the drain cut off would be of unknown outcome, and rightly come back marked as a repeat.
            run_until(lambda: Channel.objects.exclude(held_at=None).exists() and not loop.sends.in_flight)
        finally:
            loop.drain(0)
        clock.advance(15 * 3600)  # with no worker running, or it would take this for a step of the clock
        telegram.up()
        loop = Loop()
        try:
            run_until(lambda: len(telegram.made("sendMessage")) >= 10)
            time.sleep(1)  # as behind a slow commit: the replies that were given slots meanwhile all come due at once
            run_until(lambda: not DeliveryRecord.objects.filter(settled_at=None).exists())
        finally:
            loop.drain(0)

    expected = [f"(Sent late) reply {number}" for number in replies]
    assert {chat: telegram.shown(chat) for chat in chats} == dict.fromkeys(chats, expected)
    assert telegram.floods == 0
    assert DeliveryRecord.objects.filter(state="delivered").count() == 110
