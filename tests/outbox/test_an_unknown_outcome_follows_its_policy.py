import asyncio
import time

import pytest

from outbox.outcomes import settle
from outbox.sending import make_attempt
from outbox.transport import Outcome, Transport
from tests.harness.steps import fresh, report, sends
from tests.outbox.moves import one_send, queue, state

pytestmark = pytest.mark.usefixtures("db", "clock")
UNKNOWN = Outcome(outcome="unknown")


class Scripted(Transport):
    policy: str
    found: Outcome | None = None
    trouble: Outcome | None = None
    posted: list[str] = []

    @property
    def unknown_policy(self):
        return self.policy

    async def send(self, message, http):
        self.posted.append(message.preface + message.part["text"])
        return UNKNOWN

    async def find(self, message, http):
        return self.found

    async def probe(self, http):
        return self.trouble


@pytest.mark.parametrize(
    ("script", "resent", "ending"),
    [
        ({"policy": "repeat"}, ["hello"] * 6, "pending"),
        ({"policy": "look"}, ["hello"] * 6, "pending"),
        ({"policy": "look", "found": Outcome(outcome="sent")}, [], "delivered"),
        ({"policy": "look", "found": UNKNOWN}, ["(Possible repeat) hello"] * 3, "failed"),
        ({"policy": "mark"}, ["(Possible repeat) hello"] * 3, "failed"),
        ({"policy": "mark", "trouble": Outcome(outcome="blocked")}, [], "pending"),
    ],
    ids=["repeat", "look-absent", "look-found", "cannot-look", "mark", "mark-while-down"],
)
def test_what_is_resent_depends_on_the_policy(settings, clock, script, resent, ending):
    transport = Scripted(kind="scripted", agent="assistant", **script)
    settings.CHANNELS = {"shop": transport}
    delivery = queue()
    for _ in range(7):
        for message in sends():
            settle([(message.attempt_id, asyncio.run(make_attempt(transport, message, None, time.monotonic())))])
        clock.advance(60)
    assert (transport.posted, state(delivery)) == (["hello", *resent], ending)
    assert fresh(delivery).code == ("outcome_unknown" if ending == "failed" else "")


def test_we_look_only_once_the_request_can_no_longer_land(settings, clock):
    settings.CHANNELS = {"shop": Scripted(kind="scripted", agent="assistant", policy="look")}
    queue()
    report(one_send(), "unknown")
    clock.advance(15)
    assert not sends()
    clock.advance(3)
    assert sends()
