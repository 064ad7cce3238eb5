"""All that we ask of django-q2: a pool of processes, a watchdog, and a shift for each worker every second.

Our tables are the only queue. A shift carries no data and only turns the process's loop, so runs outlive shifts.
"""

import gc
import logging
import os
import signal
import sys
import time
import uuid
from typing import Any

from django.conf import settings
from django.db import connection
from django.utils import timezone
from django_q.brokers import Broker
from django_q.cluster import Cluster
from django_q.conf import Conf
from django_q.signing import SignedPackage

from outbox.db.sql import use_for_hot_paths
from raven_reliability.serving import cues, vitals
from raven_reliability.serving.cues import Cue
from raven_reliability.worker.loop import Loop

log = logging.getLogger("raven_reliability.worker")

SHIFT_SECONDS = 1
WAIT_SECONDS = 0.02


class ShiftBroker(Broker):  # type: ignore[misc]
    """Always has a shift to offer. A worker killed while it waits for a task would hang the whole cluster."""

    def dequeue(self) -> list[tuple[None, str]]:
        shift = {
            "id": uuid.uuid4().hex,
            "name": "shift",
            "func": work_shift,
            "args": (),
            "kwargs": {},
            "started": timezone.now(),
            "save": False,
            "ack_failure": True,
        }
        return [(None, SignedPackage.dumps(shift))]

    def ping(self) -> bool:
        return True


class Worker:
    """What a worker process keeps between shifts."""

    def __init__(self) -> None:
        use_for_hot_paths()
        self.loop = Loop()
        self.on_shift = self.stopping = self.is_retired = False
        self._confirmed = Cue.WAIT
        signal.signal(signal.SIGTERM, self._stop)
        vitals.show_life()  # before it looks at its cue: `serve` kills a retired cluster that shows none
        # A busy I/O thread would otherwise keep the interpreter for 5 ms at each row that the loop reads.
        sys.setswitchinterval(0.001)

    def work(self) -> None:
        self.on_shift = True
        until = time.monotonic() + SHIFT_SECONDS
        while time.monotonic() < until and not self.stopping:
            self._follow(cues.current())
        self.on_shift = False
        if self.stopping:
            self._leave()

    def _follow(self, cue: Cue) -> None:
        if cue is Cue.WAIT:
            vitals.show_life()
            time.sleep(WAIT_SECONDS)
            return
        if cue is Cue.RETIRE:
            self.loop.retire()
        self.loop.step()
        if cue is not self._confirmed and not self.loop.is_cut_off:
            vitals.confirm(cue)
            self._confirmed = cue
        if cue is Cue.RETIRE and not self.loop.is_busy:
            self.stopping = True

    def _stop(self, *_: Any) -> None:
        was_stopping, self.stopping = self.stopping, True
        if not self.on_shift and not was_stopping:  # the next shift may never come
            self._leave()

    def _leave(self) -> None:
        """Exit without waiting for django-q2, whose other processes the same signal may have killed.

        A retired worker stays until `serve` ends its cluster, since django-q2 would report its exit as a death.
        """
        try:
            if cues.current() is not Cue.WAIT:
                self.loop.drain(settings.CONFIG.server.drain_seconds)
            connection.close()
            self.is_retired = cues.current() is Cue.RETIRE
        finally:
            vitals.sign_off()
            if not self.is_retired:
                os._exit(0)


_worker: Worker | None = None


def work_shift() -> None:
    global _worker
    try:
        if _worker.is_retired if _worker else cues.current() is Cue.RETIRE:
            time.sleep(SHIFT_SECONDS)
            return
        _worker = _worker or Worker()
        _worker.work()
    except BaseException:  # django-q2 would log and store its text
        log.exception("worker.crashed")
        os._exit(1)


def run_cluster() -> None:
    # django-q2 read its settings in `serve`, and a reload may have changed these since.
    Conf.WORKERS, Conf.TIMEOUT = settings.Q_CLUSTER["workers"], settings.Q_CLUSTER["timeout"]
    gc.freeze()  # so that collections in the forked processes do not copy the pages that they share
    cluster = Cluster()
    cluster.start()
    cluster.sentinel.join()
