"""The worker's loop: the only thread of its process that touches the database."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial

from django.conf import settings
from django.db import connection

from outbox.db import clock
from outbox.db.batch import Batch
from outbox.db.outages import OUTAGE, Locked
from outbox.db.transitions import serving_many
from outbox.db.wakeups import Sleeper
from outbox.files import expiry
from outbox.files.streams import Streams
from raven_reliability.serving import presence, vitals
from raven_reliability.serving.strangers import StrangerCounts
from raven_reliability.worker import alerts
from raven_reliability.worker.cancels import start_cancels
from raven_reliability.worker.commits import Calls
from raven_reliability.worker.fetches import Fetches
from raven_reliability.worker.gathering import Gathering
from raven_reliability.worker.listeners import Listeners
from raven_reliability.worker.probes import Probes
from raven_reliability.worker.runs import Runs
from raven_reliability.worker.sends import Sends
from raven_reliability.worker.takeover import Takeover
from raven_reliability.worker.tasks import Tasks
from turns.intake import backlog
from turns.lifecycle.leases import open_leases
from turns.operations import retention
from turns.recovery.heartbeats import OwnHeartbeat, Role, beat_seconds
from turns.recovery.sweep import sweep

log = logging.getLogger("raven_reliability.worker")

LOOK_EVERY_SECONDS = 0.25  # for retries that have come due, and for wake-ups that were lost
LATE_BEATS = 1.25  # a gap of two beats can count as an outage
LAST_SENDS_SECONDS = 5  # of a drain, in which no new send begins
PURGE_EVERY_SECONDS = 60
PURGE_REST_SECONDS = 0.1  # between batches, so that a long purge leaves the database to acceptance


class Loop:
    def __init__(self) -> None:
        self.heartbeat = OwnHeartbeat(Role.WORKER)
        presence.enter(self.heartbeat.name)  # before the first agent's process, which shares it
        self.sleeper, self.tasks, self.takeover = Sleeper(), Tasks(), Takeover()
        self.calls = Calls(self.sleeper.wake)
        self.runs = Runs(self.heartbeat.name, self.tasks, self.calls, self.sleeper.wake, self._send_at_once)
        self.sends = Sends(self.heartbeat.name, self.tasks, Streams(self.calls), self.sleeper.wake)
        self.fetches = Fetches(self.tasks, Streams(self.calls), self.sleeper.wake)
        self.listeners = Listeners(self.heartbeat.name, self.tasks, self.calls)
        self.gathering = Gathering(self.tasks, self.sleeper.wake)
        self.probes = Probes(self.tasks, self.calls)
        self.strangers = StrangerCounts()
        self._beat_at = self._next_beat_at = self._next_alert_at = self._next_ping_at = self._next_purge_at = 0.0
        self._drain_until: float | None = None
        self._out = self._retiring = False

    @property
    def is_cut_off(self) -> bool:
        return self._out

    @property
    def is_busy(self) -> bool:
        """In this order: a run that is stopped loses its lease, then its task, and then its agent cleans up."""
        unreported = self.runs.held or self.sends.in_flight or self.fetches.under_way or self.gathering.under_way
        return bool(unreported) or self.tasks.is_busy or any(runner.is_busy for runner in settings.AGENTS.values())

    @property
    def _takes_work(self) -> bool:
        return self._drain_until is None and not self._retiring

    def step(self, wait: float = LOOK_EVERY_SECONDS) -> bool:
        """Do a round of work or, if there is none, wait for some. Returns whether there was any. Never raises."""
        self._check_vitals()
        try:
            duties = (
                self._upkeep,
                self._take_over,
                self.sends.outcomes.commit,  # first, so that the next replies find their queues empty
                self.runs.results.commit,
                self.runs.verbs.commit,
                self.gathering.results.commit,
                self.fetches.results.commit,
                self.runs.news.look,
                self._alert,  # before the claim, which may be what kills each worker
                self._claim,
                self._purge,
            )
            if not (worked := self._take_in_turn(*duties)):
                self.sleeper.wait(min(wait, max(self._next_beat_at - time.monotonic(), 0)))
        except Exception as error:
            if not self._out:
                log.warning(
                    "database.unavailable", extra={"fields": {"error": type(error.__cause__ or error).__name__}}
                )
            self._out = self.heartbeat.cut_off = True
            self._next_beat_at = 0  # once it is back, renew our own leases first
            self._next_purge_at = time.monotonic() + PURGE_EVERY_SECONDS  # and let other hosts show their retention
            self.listeners.drop_lapsed()
            with suppress(Exception):
                connection.close()
            time.sleep(wait)
            return False
        if self._out:
            log.warning("database.available")
        self._out = False
        return worked

    def retire(self) -> None:
        """A newer worker has taken over. From now on, only finish what is under way, however long that takes."""
        if not self._retiring:
            self._retiring, self.heartbeat.stopped, self._next_beat_at = True, True, 0
            log.info("worker.retiring", extra={"fields": {"runs": len(self.runs.held)}})

    def drain(self, seconds: float) -> None:
        """Claim no more turns, let what is under way finish, and hand the rest to recovery."""
        self._drain_until, self._next_beat_at = time.monotonic() + seconds, 0
        log.info("worker.draining", extra={"fields": {"runs": len(self.runs.held)}})
        while time.monotonic() < self._drain_until:
            replies_to_come = self._others_are_running()  # before the step that would find their last reply
            if not (self.step(wait=0.05) or self.runs.held or self.sends.in_flight or replies_to_come):
                break
        with suppress(*OUTAGE):
            self.listeners.stop()
        self.tasks.close()
        with suppress(*OUTAGE):  # then the leases lapse, to the same verdicts
            while self.runs.results.commit() | self.sends.outcomes.commit():
                pass
            self.runs.hand_over()
            self.heartbeat.stop()
        self.sleeper.close()
        presence.leave(self.heartbeat.name)

    def _others_are_running(self) -> bool:
        """A retiring worker sends nothing, so at a stop its replies need us."""
        if not self._retiring and (others := presence.living() - {self.heartbeat.name}):
            with suppress(*OUTAGE):
                return open_leases().filter(holder__in=others).exists()
        return False

    def _check_vitals(self) -> None:
        if time.monotonic() >= self._next_ping_at:
            self._next_ping_at = time.monotonic() + beat_seconds()
            if self.tasks.ping() * beat_seconds() > max(settings.LEASE_SECONDS, 5):
                log.error("worker.io_stalled")
                os._exit(1)  # renewing leases for work that cannot move would strand it
            vitals.show_life()

    def _take_in_turn(self, *duties: Callable[[], object]) -> bool:
        """A busy round is long. Beats cannot wait for its end, nor can the calls that move a file chunk by chunk."""
        return _do_each(*(one for duty in duties for one in (duty, self._beat_if_late, self.calls.commit)))

    def _beat_if_late(self) -> None:
        """Or a slow round would pass for an outage, which lengthens every lease, even a dead holder's."""
        if time.monotonic() >= self._beat_at + LATE_BEATS * beat_seconds():
            self._check_vitals()
            self._beat()

    def _beat(self) -> datetime:
        self._beat_at = time.monotonic()
        now = self.heartbeat.beat()
        for holder in (self.runs, self.sends, self.fetches):
            holder.keep(now)
        return now

    def _upkeep(self) -> bool:
        if time.monotonic() < self._next_beat_at:
            return False
        self._next_beat_at = time.monotonic() + beat_seconds()
        now = self._beat()
        duties: list[Callable[[datetime], object]]
        if self._takes_work:
            duties = [self.listeners.keep, self.probes.start, sweep, partial(start_cancels, self.tasks, self.calls)]
        else:
            duties = [lambda _: self.listeners.stop(), *([] if self._retiring else [sweep])]
        if moved := _do_each(*(partial(duty, now) for duty in duties), self.strangers.store):
            self._next_beat_at = 0  # there may be more
        return moved

    def _take_over(self) -> bool:
        if found := self._takes_work and self.takeover.look():
            self._next_beat_at = 0  # sweep now
        return found

    def _claim(self) -> bool:
        if self._retiring:
            return False
        now = clock.now()
        if self._drain_until is None:
            claimers = (self.sends, self.gathering, self.fetches, self.runs)
            return self._take_in_turn(*(partial(one.claim, now) for one in claimers))
        # A run that finishes during the drain is answered now, not after the next start.
        return self._drain_until - time.monotonic() > LAST_SENDS_SECONDS and self.sends.claim(now)

    def _send_at_once(self, asked_at: float, batch: Batch) -> None:
        if self._takes_work:
            self.sends.claim_added(asked_at, batch)

    def _alert(self) -> bool:
        if not self._retiring and time.monotonic() >= self._next_alert_at:
            self._next_alert_at = time.monotonic() + alerts.LOOK_EVERY_SECONDS
            alerts.raise_alerts()
        return False

    def _purge(self) -> bool:
        if not self._takes_work or time.monotonic() < self._next_purge_at:
            return False
        self._next_purge_at = time.monotonic() + PURGE_EVERY_SECONDS
        purged = retention.delete_some() + retention.erase_some() + expiry.purge_some()
        if purged := purged + backlog.forget_refusals(clock.now()):
            self._next_purge_at = time.monotonic() + PURGE_REST_SECONDS
        return bool(purged)


def _do_each(*duties: Callable[[], object]) -> bool:
    """Returns whether any found work. A fault or a locked row in one duty must not stop the others."""
    worked = False
    for duty in duties:
        try:
            with serving_many():
                worked |= bool(duty())
        except Locked:
            pass
        except OUTAGE:
            raise
        except Exception:
            log.exception("worker.duty_failed")
            connection.close()
    return worked
