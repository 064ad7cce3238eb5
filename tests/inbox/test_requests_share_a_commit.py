"""Callers that arrive during a commit share the next one, and each gets its own answer."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from outbox.group_commit import GroupCommit
from tests.harness.waiting import PATIENCE_SECONDS, until


class Ledger:
    """Its first commit lasts until it is released."""

    def __init__(self):
        self.groups, self.released = [], threading.Event()

    def __call__(self, items):
        self.groups.append(sorted(items))
        if "first" in items:
            self.released.wait()
        if "bad" in items:
            raise ValueError
        return [item.upper() for item in items]


@pytest.fixture
def busy():
    """The ledger, a group commit whose first commit is under way, and threads to call it from."""
    ledger = Ledger()
    commit = GroupCommit(ledger)
    with ThreadPoolExecutor(8) as threads:
        threads.submit(commit, "first")
        until(lambda: ledger.groups)
        yield ledger, commit, threads
        ledger.released.set()


def queue_behind(busy, monkeypatch, *items):
    monkeypatch.setattr("outbox.group_commit.PATIENCE_SECONDS", PATIENCE_SECONDS)
    ledger, commit, threads = busy
    answers = [threads.submit(commit, item) for item in items]
    until(lambda: len(commit._queued) == len(items))
    ledger.released.set()
    return answers


def test_those_who_queued_commit_together(busy, monkeypatch):
    answers = queue_behind(busy, monkeypatch, "a", "b", "c")

    assert [answer.result() for answer in answers] == ["A", "B", "C"]
    assert busy[0].groups == [["first"], ["a", "b", "c"]]


def test_a_bad_item_fails_only_its_own_caller(busy, monkeypatch):
    good, bad = queue_behind(busy, monkeypatch, "good", "bad")

    assert good.result() == "GOOD"
    assert isinstance(bad.exception(), ValueError)


def test_a_stuck_commit_holds_up_no_other(busy):
    _, commit, threads = busy

    assert threads.submit(commit, "next").result(PATIENCE_SECONDS) == "NEXT"
