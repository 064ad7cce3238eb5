"""Callers that arrive during a commit share the next one, and each gets its own answer."""

import asyncio
import threading

from outbox.db.group_commit import GroupCommit
from outbox.db.outages import Locked
from outbox.db.threads import run_job
from tests.harness.waiting import PATIENCE_SECONDS


class Ledger:
    """Its first commit lasts until it is released. An item's first letter names its conversation."""

    def __init__(self):
        self.groups, self.begun, self.released = [], threading.Event(), threading.Event()

    def __call__(self, items):
        self.groups.append(sorted(items))
        if "first" in items:
            self.begun.set()
            self.released.wait(PATIENCE_SECONDS)
        if "bad" in items:
            raise ValueError
        if "locked 1" in items and ["other"] not in self.groups:
            raise Locked
        return [item.upper() for item in items]


def behind_a_commit(*items, release=True):
    """Returns the answers to `items`, and the groups that were tried before the last of them came."""

    async def run():
        run_job.set(asyncio.to_thread)
        commit = GroupCommit(ledger)
        first = asyncio.create_task(commit("first", "f"))
        await asyncio.to_thread(ledger.begun.wait)
        answers = asyncio.gather(*(commit(item, item[0]) for item in items), return_exceptions=True)
        await asyncio.sleep(0)
        if release:
            ledger.released.set()
        await answers
        assert release or not first.done()
        ledger.released.set()
        return answers.result()

    ledger = Ledger()
    return asyncio.run(run()), ledger.groups


def test_those_who_queued_commit_together():
    assert behind_a_commit("a", "b", "c") == (["A", "B", "C"], [["first"], ["a", "b", "c"]])


def test_a_bad_item_fails_only_its_own_caller():
    (good, bad), _ = behind_a_commit("good", "bad")

    assert good == "GOOD"
    assert isinstance(bad, ValueError)


def test_a_stuck_commit_holds_up_no_other():
    assert behind_a_commit("next", release=False)[0] == ["NEXT"]


def test_a_locked_row_is_waited_for_once_for_its_whole_conversation():
    answers, groups = behind_a_commit("locked 1", "locked 2", "locked 3", "other")

    assert answers == ["LOCKED 1", "LOCKED 2", "LOCKED 3", "OTHER"]
    assert groups[2:4] == [["locked 1"], ["other"]]


def test_a_caller_that_is_cancelled_costs_no_other_its_answer():
    async def run():
        run_job.set(asyncio.to_thread)
        commit = GroupCommit(ledger := Ledger())
        first, second = (asyncio.create_task(commit(item, item)) for item in ("first", "second"))
        await asyncio.to_thread(ledger.begun.wait)
        first.cancel()
        await asyncio.sleep(0)
        ledger.released.set()
        return await second, ledger.groups

    assert asyncio.run(run()) == ("SECOND", [["first", "second"]])
