"""The commit that ends a run also claims its reply, but only where a claim of its own would have."""

from datetime import timedelta

import pytest
from django.utils import timezone

from outbox.models import Attempt, Channel, Conversation
from raven_reliability.worker import sends as sending
from tests.factories import TurnFactory
from tests.harness.steps import claim, complete, deliver, emit, report, sends
from turns.runners.base import Reply
from turns.runs.results import finish

CONFIG = """
agents.assistant = { kind = "echo" }
channels.shop = { kind = "webhook", agent = "assistant", url = "http://127.0.0.1:9/", secret = "whsec_c2VjcmV0" }
"""


class Tasks(dict):
    start = dict.update


@pytest.fixture
def worker(transactional_db, configure):
    configure(CONFIG)
    return sending.Sends("holder-1", Tasks(), None, None)


def begin(conversation="c1"):
    TurnFactory(conversation=conversation)
    (run,) = claim()
    return run


def end(worker, *runs):
    """Returns the messages whose sends began."""
    worker.tasks.clear()
    finish([(run.lease_id, Reply("done")) for run in runs], lambda batch: worker.claim_added(0, batch))
    return [send.args[1] for send in worker.tasks.values()]


def test_it_is_sent_once(worker):
    (message,) = end(worker, run := begin())

    assert (end(worker, run), sends()) == ([], [])  # as after a commit whose confirmation was lost
    assert report(message)
    assert (deliver(), Attempt.objects.count()) == ([], 1)


def test_it_waits_behind_an_earlier_message(worker):
    emit((run := begin()).lease_id, "early", "one moment")

    assert end(worker, run) == []
    assert [text for _, text in deliver()] == ["one moment", "done"]


@pytest.mark.parametrize("column", ["paused", "held_at", "posts_resume_at", "resumes_at"])
def test_it_waits_while_its_channel_or_conversation_does(worker, column):
    run, later = begin(), timezone.now() + timedelta(hours=1)
    changes = {"paused": {"paused": True}, "held_at": {"held_at": timezone.now(), "probe_at": later}}
    (Conversation if column == "resumes_at" else Channel).objects.update(**changes.get(column, {column: later}))

    assert (end(worker, run), sends()) == ([], [])


def test_it_does_not_pass_replies_that_wait_for_room(worker, monkeypatch):
    monkeypatch.setattr(sending, "SENDS_AT_ONCE", 1)
    run = begin()
    for conversation in ("c2", "c3"):
        complete(begin(conversation))
    worker.claim(timezone.now())
    worker.in_flight.clear()

    assert end(worker, run) == []


def test_nothing_is_sent_if_the_commit_fails(worker):
    def claim_and_fail(batch):
        worker.claim_added(0, batch)
        raise RuntimeError

    with pytest.raises(RuntimeError):
        finish([(begin().lease_id, Reply("done"))], claim_and_fail)
    assert (worker.tasks, worker.in_flight, Attempt.objects.count()) == ({}, {}, 0)
