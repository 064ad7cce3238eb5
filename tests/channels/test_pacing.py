"""Sends keep to a platform's rate, and a mark never delays an answer."""

from types import SimpleNamespace

import pytest

from raven_reliability.channels import pacing

CHAT = pacing.Rate("chat 1", 1, 1, burst=2)


@pytest.fixture
def time(monkeypatch):
    time = SimpleNamespace(now=100.0)
    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: time.now))
    return time


def wait(pacer, key, type="reply", rate=CHAT):
    outcome = pacer.admit(SimpleNamespace(key=key, type=type), rate)
    return outcome and (outcome.retry_after or "later")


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
