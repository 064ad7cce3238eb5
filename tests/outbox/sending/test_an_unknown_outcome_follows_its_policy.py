import asyncio
import math
import time
from functools import partial

import pytest

from outbox.models import Message
from outbox.sending.calls import make_attempt
from outbox.sending.outcomes import record_outcomes
from outbox.transport import Outcome, Transport
from tests.factories import TurnFactory
from tests.harness.steps import fresh, report, sends
from tests.outbox.moves import one_send, queue, state
from turns.recovery.sweep import sweep

pytestmark = pytest.mark.usefixtures("db", "clock")
SENT, DOWN = Outcome(outcome="sent"), Outcome(outcome="blocked")
BAD_GATEWAY, TIMEOUT = (Outcome(outcome="unknown", code=code) for code in ("http_502", "timeout"))


class Scripted(Transport):
    """Each send of "hello" ends as `script["hello"]` says. Other messages are sent."""

    policy: str
    script: dict = {"hello": BAD_GATEWAY}
    posted: list[str] = []

    @property
    def unknown_policy(self):
        return self.policy

    async def send(self, message, http):
        self.posted.append(message.preface + message.part["text"])
        return self.script.get(message.part["text"], SENT)

    async def find(self, message, http):
        return self.script.get("find")

    async def probe(self, http):
        return self.script.get("probe")

    @property
    def copies(self):
        return sum(text.endswith("hello") for text in self.posted)


@pytest.fixture
def channel(settings):
    def make(policy="mark", **script):
        transport = Scripted(kind="scripted", agent="assistant", policy=policy)
        transport.script.update(script)
        settings.CHANNELS = {"shop": transport}
        return transport

    return make


def live(transport, clock, seconds, step=60, traffic=False):
    for _ in range(int(seconds / step)):
        for round in range(3):
            if traffic and round == 1:
                queue("other", "c2")
            swept, messages = sweep(clock.now()), sends()
            if not (swept or messages or traffic):
                break
            for message in messages:
                record_outcomes(
                    [(message.attempt_id, asyncio.run(make_attempt(transport, message, None, time.monotonic())))]
                )
        clock.advance(step)


@pytest.mark.parametrize(
    ("policy", "script", "resent", "ending"),
    [
        ("repeat", {}, ["hello"] * 6, "pending"),
        ("look", {}, ["hello"] * 6, "pending"),
        ("look", {"find": SENT}, [], "delivered"),
        ("look", {"find": BAD_GATEWAY}, ["(Possible repeat) hello"] * 6, "pending"),
        ("mark", {}, ["(Possible repeat) hello"] * 6, "pending"),
        ("mark", {"probe": DOWN}, [], "pending"),
    ],
    ids=["repeat", "look-absent", "look-found", "cannot-look", "mark", "mark-while-down"],
)
def test_what_is_resent_depends_on_the_policy(channel, clock, policy, script, resent, ending):
    transport, delivery = channel(policy, **script), queue()
    live(transport, clock, 7 * 60)
    assert (transport.posted, state(delivery)) == (["hello", *resent], ending)


@pytest.mark.parametrize("policy", ["mark", "look"])
@pytest.mark.parametrize("probe", [None, DOWN], ids=["probe passes", "probe fails"])
@pytest.mark.parametrize(
    "seconds", [pytest.param(5, marks=pytest.mark.slow), 300, pytest.param(5 * 3600, marks=pytest.mark.slow)]
)
def test_a_reply_outlasts_any_outage_and_floods_no_chat(channel, clock, seconds, probe, policy):
    transport, delivery = channel(policy, probe=probe, find=BAD_GATEWAY), queue()
    live(transport, clock, seconds, step=seconds / 20)
    transport.script.clear()
    live(transport, clock, 2 * seconds + 30, step=seconds / 10 + 1)
    assert state(delivery) == "delivered"
    assert transport.copies <= 3 + math.log2(seconds)


@pytest.mark.parametrize("sign", [partial(queue, "other", "c2"), TurnFactory], ids=["another is sent", "they write"])
def test_a_sign_of_life_cuts_one_long_wait_short(channel, clock, sign):
    transport, _ = channel(), queue()
    live(transport, clock, 5 * 3600, step=900)
    while (Message.objects.get().due_at - clock.now()).total_seconds() < 600:
        live(transport, clock, 900, step=900)
    before = transport.copies
    sign()
    live(transport, clock, 10, step=1)
    assert transport.copies == before + 1


@pytest.mark.parametrize("policy", ["mark", "look"])
@pytest.mark.parametrize(("outcome", "traffic"), [(TIMEOUT, False), (BAD_GATEWAY, True)], ids=["times out", "alone"])
def test_on_a_working_channel_a_reply_fails_after_three_resends_minutes_apart_and_says_so(
    channel, clock, settings, policy, outcome, traffic
):
    transport, delivery = channel(policy, hello=outcome, find=BAD_GATEWAY), queue()
    live(transport, clock, 220, step=20, traffic=traffic)
    assert state(delivery) == "pending"
    live(transport, clock, 300, step=20, traffic=traffic)
    said = [text for text in transport.posted if text != "other"]
    resends = 4 if traffic and policy == "look" else 3  # no sign is awaited until a look has failed
    assert said == ["hello", *["(Possible repeat) hello"] * resends, settings.NOTICES.undelivered]
    assert (state(delivery), fresh(delivery).code) == ("failed", "outcome_unknown")


def test_a_send_that_began_before_the_trouble_is_no_sign(channel, clock):
    channel()
    queue(), queue("other", "c2")
    failed, earlier = sends()
    report(failed, "unknown")
    report(earlier)
    sweep(clock.now())
    assert not sends()


def test_we_look_only_once_the_request_can_no_longer_land(channel, clock):
    channel("look")
    queue()
    report(one_send(), "unknown")
    clock.advance(15)
    assert not sends()
    clock.advance(3)
    assert sends()
