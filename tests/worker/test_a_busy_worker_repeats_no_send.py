"""An outcome that waits in memory for its commit is known, however long the worker's rounds are."""

from types import SimpleNamespace

import pytest

from outbox.models import Attempt, Message
from outbox.transport import Outcome
from raven_reliability.worker import loop, sends
from tests.outbox.moves import queue
from turns.recovery import heartbeats


@pytest.fixture
def worker(transactional_db, configure, clock, monkeypatch):
    configure("""
        agents.assistant = { kind = "echo" }
        [channels.shop]
        kind = "webhook"
        agent = "assistant"
        url = "http://127.0.0.1:9/"
        secret = "whsec_c2VjcmV0"
    """)
    for module in (loop, heartbeats, sends):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.instant.timestamp()))
    monkeypatch.setattr(loop.Loop, "_check_vitals", lambda _: None)
    worker = loop.Loop()
    yield worker
    worker.drain(0)


@pytest.fixture
def swamped(worker, clock, monkeypatch):
    """Each send succeeds at once. A round takes 6 s, and records two outcomes."""

    def answer_at_once(attempts):
        for attempt_id in attempts:
            worker.sends.outcomes.put((attempt_id, Outcome(outcome="sent")))

    for duty in ("_alert", "_purge"):
        monkeypatch.setattr(loop.Loop, duty, lambda _: clock.advance(3) or True)
    monkeypatch.setattr(worker.tasks, "start", answer_at_once)
    worker.sends.outcomes._most = 2
    for number in range(12):
        queue(conversation=f"c{number}")
    return worker


def test_a_backlog_of_outcomes_does_not_lapse(swamped):
    for _ in range(9):
        swamped.step()

    assert list(Attempt.objects.values_list("outcome", flat=True)) == ["sent"] * 12


def test_sends_wait_while_many_outcomes_do(swamped, monkeypatch):
    monkeypatch.setattr(sends, "SENDS_AT_ONCE", 4)
    monkeypatch.setattr(sends, "MOST_UNRECORDED", 2)
    unrecorded = []
    for _ in range(9):
        swamped.step()
        unrecorded.append(Attempt.objects.filter(closed_at=None).count())

    assert max(unrecorded) == 4
    assert list(Attempt.objects.values_list("outcome", flat=True)) == ["sent"] * 12


def test_a_beat_does_not_put_off_the_look_for_a_send_that_timed_out(worker, clock, monkeypatch):
    monkeypatch.setattr(worker.tasks, "start", lambda _: None)
    queue()
    worker.step(0)
    attempt = Attempt.objects.get()
    while (attempt.expires_at - clock.instant).total_seconds() > 1:
        clock.advance(1)
        worker.step(0)
    worker.sends.outcomes.put((attempt.id, Outcome(outcome="unknown", code="timeout")))
    worker.sends.keep(clock.instant)
    worker.step(0)

    assert Message.objects.get().lands_by == attempt.expires_at
