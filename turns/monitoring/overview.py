"""How the service is doing now, for the admin, `status`, the metrics and the alerts. It holds no content.

Every query reads an index of unfinished, failed or recent rows only, so stored history costs nothing.
"""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.conf import settings
from django.db.models import Case, Count, F, Max, Min, OuterRef, Q, QuerySet, Subquery, When
from django.db.models.functions import Coalesce

from outbox.db import clock
from outbox.files.chunks import stored_bytes
from outbox.models import Channel, DeliveryRecord, Message, PauseRecord
from outbox.transport import INDICATORS
from turns.lifecycle.states import WAITING, Phase
from turns.models import AgentHold, BackupStamp, Heartbeat, Turn
from turns.recovery.heartbeats import Role, silence_seconds
from turns.selections import LATELY_SECONDS, failed_deliveries, failed_lately, unfinished_turns

RECENT_DEATH_SECONDS = 300
DEAD_AFTER_SECONDS = 3  # a living worker is seen every second
# A channel is failing if at least so many of its runs failed lately, and at most so many were answered for each.
FEWEST_FAILURES, ANSWERS_PER_FAILURE = 3, 3
NOBODYS_FAULT = ("unanswered", "unconfirmed")
# A turn that its agent keeps refusing enters its state anew at each try.
IN_STATE_SINCE = Case(
    When(Q(phase=Phase.REQUEUED) & ~Q(reason=""), then=Coalesce("claimed_at", "changed_at")), default=F("changed_at")
)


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
    health: str  # one of `HEALTHS`
    paused_at: datetime | None  # unknown for the pause of a restore
    turns: Turns
    first_expiry_at: datetime | None  # of the turns that wait
    failed_turns: Tally  # in the last hour
    is_failing: bool
    faults: dict[tuple[str, str], int]  # how many runs failed, by agent and code
    unsent_deliveries: int
    unsent: Tally  # messages
    unsent_code: str  # the commonest that their last tries got
    due: Tally  # of those, the ones that nothing holds back, timed from when they came due
    held_conversations: Tally
    held_conversations_code: str  # the commonest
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

    def __init__(self, rows: QuerySet, *columns: str, timed_by: Any) -> None:  # type: ignore[type-arg]
        grouped = rows.values(*columns).annotate(n=Count("*"), first=Min(timed_by), last=Max(timed_by))
        self._groups = [(group, Tally(group["n"], group["first"], group["last"])) for group in grouped]

    def total(self, **wanted: object) -> Tally:
        return sum((tally for group, tally in self._groups if wanted.items() <= group.items()), Tally())

    def by(self, column: str, **wanted: object) -> dict[str, Tally]:
        values = {group[column] for group, _ in self._groups if wanted.items() <= group.items()}
        return {value: self.total(**wanted, **{column: value}) for value in sorted(values)}

    def commonest(self, column: str, **wanted: object) -> str:
        """Of the values that are not blank."""
        tallies = self.by(column, **wanted)
        return max(filter(None, tallies), key=lambda value: tallies[value].count, default="")


def read_overview() -> Overview:
    now = clock.now()
    turns = _Groups(unfinished_turns(), "channel", "agent", "phase", timed_by=IN_STATE_SINCE)
    restored_from = BackupStamp.objects.values_list("taken_at", flat=True).first()
    return Overview(
        now, _channels(turns, now), _agents(turns, now), _processes(now), _deaths(now), restored_from, stored_bytes()
    )


def read_health(row: Channel) -> str:
    now = clock.now()
    return row.health(now, failing=_is_failing(row, sum(_faults(_failures(now), row).values()), now))


def _turns(groups: _Groups, **wanted: object) -> Turns:
    def total(*phases: Turn.Phase) -> Tally:
        return sum((groups.total(**wanted, phase=phase) for phase in phases), Tally())

    return Turns(total(*WAITING), total(Phase.RUNNING), total(Phase.ASKING), total(Phase.INTERRUPTED))


def _channels(turns: _Groups, now: datetime) -> list[ChannelHealth]:
    owed = Message.objects.filter(queued_at__isnull=False).exclude(type__in=INDICATORS)
    unsent = _Groups(owed, "channel", "code", timed_by="queued_at")
    heads = Message.objects.filter(due_at__isnull=False).exclude(type__in=INDICATORS)
    due = _Groups(heads.filter(due_at__lte=now), "channel", timed_by="due_at")
    held = _Groups(
        heads.exclude(conversation__held_code=""), "channel", "conversation__held_code", timed_by="queued_at"
    )
    failed = _Groups(failed_deliveries(), "channel", "code", timed_by="failed_at")
    # Not a join, which PostgreSQL may begin by reading every delivery.
    state = Subquery(DeliveryRecord.objects.filter(id=OuterRef("delivery")).values("state"))
    owing = owed.alias(its_state=state).filter(its_state=DeliveryRecord.State.PENDING).values_list("channel")
    deliveries = dict(owing.annotate(n=Count("delivery", distinct=True)))
    expiries = _Groups(unfinished_turns().filter(phase__in=WAITING), "channel", timed_by="deadline_at")
    failures = _failures(now)
    stored = {channel.name: channel for channel in Channel.objects.all()}
    rows = [stored.get(name) or Channel(name=name) for name in settings.CHANNELS]
    channels = []
    for row in rows:
        faults = _faults(failures, row)
        is_failing = _is_failing(row, sum(faults.values()), now)
        channel = ChannelHealth(
            row=row,
            kind=row.transport.kind,
            health=row.health(now, failing=is_failing),
            paused_at=_paused_at(row),
            turns=_turns(turns, channel=row.id),
            first_expiry_at=expiries.total(channel=row.id).oldest_at,
            failed_turns=failures.total(channel=row.id),
            is_failing=is_failing,
            faults=faults,
            unsent_deliveries=deliveries.get(row.id, 0),
            unsent=unsent.total(channel=row.id),
            unsent_code=unsent.commonest("code", channel=row.id),
            due=due.total(channel=row.id),
            held_conversations=held.total(channel=row.id),
            held_conversations_code=held.commonest("conversation__held_code", channel=row.id),
            failed=failed.by("code", channel=row.id),
        )
        channels.append(channel)
    return channels


def _paused_at(row: Channel) -> datetime | None:
    latest = PauseRecord.objects.filter(channel=row).order_by("id").last() if row.paused else None
    return latest.at if latest and latest.paused else None


def _failures(now: datetime) -> _Groups:
    return _Groups(failed_lately(now), "channel", "agent", "reason", "phase", timed_by="ended_at")


def _faults(failures: _Groups, row: Channel) -> dict[tuple[str, str], int]:
    """The turns that were merged into a run add nothing."""
    return {
        (agent, code): tally.count
        for agent in failures.by("agent", channel=row.id)
        for code, tally in failures.by("reason", channel=row.id, agent=agent, phase=Phase.FAILED).items()
        if code not in NOBODYS_FAULT
    }


def _is_failing(row: Channel, faults: int, now: datetime) -> bool:
    """Counts answers only until there are enough."""
    if faults < FEWEST_FAILURES:
        return False
    recent = Turn.objects.filter(accepted_at__gte=clock.after(now, -LATELY_SECONDS), phase=Phase.COMPLETED)
    # By an expression, so that no planner starts from the channel's whole history.
    answered = recent.alias(its=Coalesce("channel", "channel")).filter(its=row.id).order_by("-accepted_at")
    most = ANSWERS_PER_FAILURE * faults
    return not answered.values("id")[most : most + 1]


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
