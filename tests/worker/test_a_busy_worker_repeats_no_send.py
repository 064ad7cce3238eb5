"""An outcome that waits in memory for its commit is known, however long the worker's rounds are."""

from types import SimpleNamespace

from outbox.models import Attempt
from outbox.transport import Outcome
from raven_reliability.worker import loop, sends
from tests.outbox.moves import queue
from turns.recovery import heartbeats


def test_a_backlog_of_outcomes_does_not_lapse(transactional_db, configure, clock, monkeypatch):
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
    for duty in ("_alert", "_purge"):
        monkeypatch.setattr(loop.Loop, duty, lambda _: clock.advance(3) or True)
    worker = loop.Loop()
    worker.sends.outcomes._most = 2

    def answer_at_once(attempts):
        for attempt_id in attempts:
            worker.sends.outcomes.put((attempt_id, Outcome(outcome="sent")))

    monkeypatch.setattr(worker.tasks, "start", answer_at_once)
    for number in range(12):
        queue(conversation=f"c{number}")
    for _ in range(9):
        worker.step()
    worker.drain(0)

    assert list(Attempt.objects.values_list("outcome", flat=True)) == ["sent"] * 12
