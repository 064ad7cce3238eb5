import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from outbox.db.wakeups import Sleeper
from tests.factories import TurnFactory
from tests.harness.waiting import PATIENCE_SECONDS
from tests.turns.lifecycle.test_races import connected


def test_no_sleeper_has_to_wait_for_its_next_look(transactional_db, monkeypatch):
    monkeypatch.setattr("outbox.db.wakeups.SQLITE_POLL_SECONDS", 3600)
    asleep, sleep = threading.Semaphore(0), Sleeper._sleep

    def note_and_sleep(sleeper, seconds, *others):
        if seconds > 1:
            asleep.release()
        return sleep(sleeper, seconds, *others)

    def is_woken():
        until = time.monotonic() + PATIENCE_SECONDS
        with closing(Sleeper()) as sleeper:
            sleeper.wait(0)
            return sleeper.wait(PATIENCE_SECONDS) and time.monotonic() < until

    monkeypatch.setattr(Sleeper, "_sleep", note_and_sleep)
    with ThreadPoolExecutor(2) as pool:
        sleepers = [pool.submit(connected, is_woken) for _ in range(2)]
        assert all(asleep.acquire(timeout=PATIENCE_SECONDS) for _ in sleepers)
        TurnFactory()
        assert [one.result() for one in sleepers] == [True, True]
