"""How the service is doing now, for the admin, `status`, the metrics and the alerts. It holds no content.

Every query reads an index of unfinished or failed rows only, so stored history costs nothing.
"""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from django.conf import settings
from django.db.models import Count, Max, Min, QuerySet

from outbox.db import clock
from outbox.files.chunks import stored_bytes
from outbox.models import Channel, Message
from outbox.transport import INDICATORS
from turns.lifecycle.states import WAITING, Phase
from turns.models import AgentHold, BackupStamp, Heartbeat, Turn
from turns.recovery.heartbeats import Role, silence_seconds
from turns.selections import failed_deliveries, unfinished_turns

RECENT_DEATH_SECONDS = 300
DEAD_AFTER_SECONDS = 3  # a living worker is seen every second


@dataclass(frozen=True)
class Tally:
    count: int = 0
    oldest_at: datetime | None = None
    latest_at: datetime | None = None

    def __add__(self, other: "Tally") -> "Tally":
        oldest = min(filter(None, (self.oldest_at, other.oldest_at)), default=None)
        latest = max(filter(None, (self.latest_at, other.latest_at)), default=None)
        return Tally(self.count + other.count, oldest, latest)

    def __bool__(self) -> bool:
        return self.count > 0


@dataclass(frozen=True)
class Turns:
    """Unfinished turns, each timed from when it entered its state."""

    waiting: Tally
    running: Tally
    asking: Tally
    interrupted: Tally


@dataclass(frozen=True)
class ChannelHealth:
    row: Channel
    kind: str
    health: str  # ok, paused, held, deaf or throttled
    turns: Turns
    unsent: Tally  # messages
    due: Tally  # of those, the ones that nothing holds back, timed from when they came due
    held_conversations: Tally
    failed: dict[str, Tally]  # deliveries, by code

    @property
    def name(self) -> str:
        return self.row.name

    @property
    def all_failed(self) -> Tally:
        return sum(self.failed.values(), Tally())

    @property
    def oldest_wait_at(self) -> datetime | None:
        return (self.turns.waiting + self.unsent).oldest_at


@dataclass(frozen=True)
class AgentLoad:
    name: str
    kind: str
    turns: Turns
    due: Tally  # turns that could be claimed, timed from when they came due
    refused: dict[str, Tally]  # turns that wait for it to come back, by code, timed from their first claim
    hold: AgentHold | None


@dataclass(frozen=True)
class Process:
    host: str
    pid: str
    role: str
    seen_at: datetime
    alive: bool


@dataclass(frozen=True)
class Overview:
    now: datetime
    channels: list[ChannelHealth]
    agents: list[AgentLoad]
    processes: list[Process]  # those alive, and those that died within the hour and were not replaced on their host
    deaths: dict[str, Tally]  # of workers in the last few minutes, by host
    restored_from: datetime | None  # when the backup was taken, until `recover --restored` has run
    file_bytes: int

    @property
    def workers(self) -> int:
        return sum(process.alive and process.role == Role.WORKER for process in self.processes)


class _Groups:
    """One GROUP BY, which can then be summed along any of its columns."""

    def __init__(self, rows: QuerySet, *columns: str, timed_by: str) -> None:  # type: ignore[type-arg]
        grouped = rows.values(*columns).annotate(n=Count("*"), first=Min(timed_by), last=Max(timed_by))
        self._groups = [(group, Tally(group["n"], group["first"], group["last"])) for group in grouped]

    def total(self, **wanted: object) -> Tally:
        return sum((tally for group, tally in self._groups if wanted.items() <= group.items()), Tally())

    def by(self, column: str, **wanted: object) -> dict[str, Tally]:
        values = {group[column] for group, _ in self._groups if wanted.items() <= group.items()}
        return {value: self.total(**wanted, **{column: value}) for value in sorted(values)}


def read_overview() -> Overview:
    now = clock.now()
    turns = _Groups(unfinished_turns(), "channel", "agent", "phase", timed_by="changed_at")
    restored_from = BackupStamp.objects.values_list("taken_at", flat=True).first()
    return Overview(
        now, _channels(turns, now), _agents(turns, now), _processes(now), _deaths(now), restored_from, stored_bytes()
    )


def _turns(groups: _Groups, **wanted: object) -> Turns:
    def total(*phases: Turn.Phase) -> Tally:
        return sum((groups.total(**wanted, phase=phase) for phase in phases), Tally())

    return Turns(total(*WAITING), total(Phase.RUNNING), total(Phase.ASKING), total(Phase.INTERRUPTED))


def _channels(turns: _Groups, now: datetime) -> list[ChannelHealth]:
    owed = Message.objects.filter(queued_at__isnull=False).exclude(type__in=INDICATORS)
    unsent = _Groups(owed, "channel", timed_by="queued_at")
    heads = Message.objects.filter(due_at__isnull=False).exclude(type__in=INDICATORS)
    due = _Groups(heads.filter(due_at__lte=now), "channel", timed_by="due_at")
    held = _Groups(heads.exclude(conversation__held_code=""), "channel", timed_by="queued_at")
    failed = _Groups(failed_deliveries(), "channel", "code", timed_by="failed_at")
    stored = {channel.name: channel for channel in Channel.objects.all()}
    rows = [stored.get(name) or Channel(name=name) for name in settings.CHANNELS]
    return [
        ChannelHealth(
            row=row,
            kind=row.transport.kind,
            health=row.health(now),
            turns=_turns(turns, channel=row.id),
            unsent=unsent.total(channel=row.id),
            due=due.total(channel=row.id),
            held_conversations=held.total(channel=row.id),
            failed=failed.by("code", channel=row.id),
        )
        for row in rows
    ]


def _agents(turns: _Groups, now: datetime) -> list[AgentLoad]:
    heads = Turn.objects.filter(agent__in=settings.AGENTS, due_at__isnull=False, channel__paused=False)
    due = _Groups(heads.filter(due_at__lte=now), "agent", timed_by="due_at")
    refused = _Groups(heads.exclude(reason=""), "agent", "reason", timed_by="claimed_at")
    holds = AgentHold.objects.in_bulk()
    return [
        AgentLoad(
            name,
            runner.kind,
            _turns(turns, agent=name),
            due.total(agent=name),
            refused.by("reason", agent=name),
            holds.get(name),
        )
        for name, runner in settings.AGENTS.items()
    ]


def _processes(now: datetime) -> list[Process]:
    processes: list[Process] = []
    for beat in Heartbeat.objects.filter(stopped=False, seen_at__gt=clock.after(now, -3600)).order_by("-seen_at"):
        host, pid, _ = beat.name.rsplit(":", 2)
        alive = (now - beat.seen_at).total_seconds() < silence_seconds()
        if alive or not any((other.host, other.role) == (host, beat.role) for other in processes):
            processes.append(Process(host, pid, beat.role, beat.seen_at, alive))
    return processes


def _deaths(now: datetime) -> dict[str, Tally]:
    silent = (clock.after(now, -RECENT_DEATH_SECONDS), clock.after(now, -DEAD_AFTER_SECONDS))
    deaths: dict[str, Tally] = defaultdict(Tally)
    for beat in Heartbeat.objects.filter(role=Role.WORKER, stopped=False, seen_at__range=silent):
        deaths[beat.name.rsplit(":", 2)[0]] += Tally(1, beat.seen_at, beat.seen_at)
    return dict(deaths)
