"""Notice our own outages and jumps of the clock, and make sure that no holder or sender pays for them."""

import os
import secrets
import socket
import time
from collections.abc import Callable
from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import Max, Q, QuerySet

from outbox.db import clock
from outbox.db.batch import Batch
from outbox.db.isolation import update_unlocked
from outbox.db.transitions import transition
from outbox.models import ADAPTER, Attempt
from turns.lifecycle.leases import await_reports, open_leases
from turns.models import Heartbeat
from turns.recovery import hosts
from turns.recovery.clock_jumps import shift_timers

Role = Heartbeat.Role
JUMP_SECONDS = 5  # a smaller step of the clock is lost in ordinary delays
FORGET_AFTER_SECONDS = 3600


def beat_seconds() -> float:
    return float(min(1, settings.LEASE_SECONDS / 6))


def last_seen(role: Role) -> datetime | None:
    seen_at: datetime | None = Heartbeat.objects.filter(role=role).aggregate(at=Max("seen_at"))["at"]
    return seen_at


def is_alive(role: Role, now: datetime) -> bool:
    """Whether a process of that role takes new work."""
    return Heartbeat.objects.filter(role=role, stopped=False, seen_at__gt=clock.after(now, -silence_seconds())).exists()


def is_beating(read: Callable[[], datetime | None]) -> bool:
    """Whether a service runs, given its latest heartbeat. A killed one leaves a fresh beat, so wait for another."""
    if not (seen_at := read()):
        return False
    until = time.monotonic() + silence_seconds() - max((clock.now() - seen_at).total_seconds(), 0)
    while time.monotonic() < until:
        time.sleep(0.1)
        if read() != seen_at:
            return True
    return False


def latest_beat() -> datetime | None:
    return Heartbeat.objects.order_by("-seen_at").values_list("seen_at", flat=True).first()


def silence_seconds() -> float:
    return float(max(settings.LEASE_SECONDS, 5))


def pull_agents() -> list[str]:
    return [name for name, runner in settings.AGENTS.items() if runner.pulled]


class OwnHeartbeat:
    """One process's heartbeat."""

    def __init__(self, role: Role) -> None:
        self.role = role
        self.name = f"{socket.gethostname()[:100]}:{os.getpid()}:{secrets.token_hex(3)}"
        self._beat_at: float | None = None  # monotonic
        self.cut_off = False  # set it after losing the database, however briefly
        self.stopped = False  # set it on taking no more work. Later beats still show that the database was there

    def beat(self) -> datetime:
        """Call every `beat_seconds`, and before judging anyone's lease. Returns the time up to which it may judge."""
        began, seen_at, now = time.monotonic(), last_seen(self.role), clock.now()
        is_unbroken = self._beat_at is not None and not self._was_out(seen_at, now)
        if not (is_unbroken and self._mine().update(seen_at=now, stopped=self.stopped)):
            now = _resume(self)
        elif self.cut_off:
            _await_reports(now)
        self.cut_off = False
        self._beat_at = began
        return now

    def stop(self) -> None:
        """Count as gone at once. The row stays, to show the next start a step back of the clock meanwhile."""
        self.stopped = True
        self._mine().update(seen_at=clock.after(clock.now(), -silence_seconds()), stopped=True)

    def _mine(self) -> QuerySet[Heartbeat]:
        return Heartbeat.objects.filter(name=self.name)

    def _since_beat(self) -> timedelta | None:
        return None if self._beat_at is None else timedelta(seconds=time.monotonic() - self._beat_at)

    def _was_out(self, seen_at: datetime | None, now: datetime) -> bool:
        """Holders renew three times a lease, so a shorter gap cannot have cost them one."""
        gap = (now - seen_at).total_seconds() if seen_at else float("inf")
        return not -beat_seconds() < gap <= min(settings.LEASE_SECONDS / 3, JUMP_SECONDS)

    def _jump(self, seen_at: datetime | None, now: datetime) -> timedelta:
        """A jump back is plain to see. One forward looks like an outage, unless this process was running meanwhile."""
        gap = now - (seen_at or now)
        if gap < timedelta():
            return gap
        lived = self._since_beat()
        unexplained = timedelta() if lived is None else gap - lived
        return unexplained if unexplained.total_seconds() > JUMP_SECONDS else timedelta()


@transition
def _resume(batch: Batch, heartbeat: OwnHeartbeat) -> datetime:
    batch.advisory_lock("heartbeats")  # so that only one process moves the timers after a jump
    seen_at, now = last_seen(heartbeat.role), batch.now
    if heartbeat.role == Role.WORKER and (jump := heartbeat._jump(seen_at, now)):
        batch.note("clock.jumped", seconds=round(jump.total_seconds()))
        shift_timers(jump, now, heartbeat._since_beat())

    pulled, by_adapter = Q(agent__in=pull_agents()), Q(holder=ADAPTER)
    if heartbeat.role == Role.WEB:
        _grant_grace(pulled, by_adapter, now)
    elif heartbeat._was_out(seen_at, now):
        _grant_grace(~pulled, ~by_adapter, now)

    gone = Q(seen_at__lt=clock.after(now, -FORGET_AFTER_SECONDS)) | Q(role=heartbeat.role, seen_at__gt=now)
    Heartbeat.objects.filter(gone | Q(name=heartbeat.name)).delete()
    Heartbeat.objects.create(
        name=heartbeat.name, role=heartbeat.role, seen_at=now, stopped=heartbeat.stopped, knows=hosts.own_knowledge()
    )
    return now


def _grant_grace(leases: Q, attempts: Q, now: datetime) -> None:
    """One more of each lease's own period, from now."""
    for seconds in _periods():
        update_unlocked(open_leases().filter(leases, period_seconds=seconds), expires_at=clock.after(now, seconds))
    until = clock.after(now, settings.LEASE_SECONDS)
    update_unlocked(Attempt.objects.filter(attempts, expires_at__lt=until), expires_at=until)
    _await_reports(now)


def _await_reports(now: datetime) -> None:
    """Once for each lease, so that a restart loop cannot put a deadline off for ever."""
    for seconds in _periods():
        await_reports(open_leases().filter(period_seconds=seconds, report_by=None), clock.after(now, seconds))


def _periods() -> set[float]:
    return set(open_leases().values_list("period_seconds", flat=True).distinct())
