"""What needs a person, in plain words, the most urgent first."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import datetime

from django.conf import settings

from turns.monitoring import causes
from turns.monitoring.overview import AgentLoad, ChannelHealth, Overview, Tally, read_overview

# Work that has been free to take for this long has nobody to take it.
NEGLECT_SECONDS = 30
HELD_CONVERSATION_SECONDS = 600
MANY_DEATHS = 3  # for each worker that a node runs
NEARLY_FULL = 0.8  # of the file store
UNTRIED = causes.Explanation("No try at them has failed.", "Open a pending delivery to see what it waits for.")


@dataclass(frozen=True)
class Concern:
    kind: str
    subject: str  # a channel, an agent or a host
    title: str
    cause: str
    advice: str
    since: datetime | None = None
    tally: Tally = field(default_factory=Tally)  # the rows that it is about
    code: str = ""

    @property
    def key(self) -> str:
        return f"{self.kind}:{self.subject}"


def find_concerns(overview: Overview) -> list[Concern]:
    concerns = [*_of_the_service(overview), *_of_the_store(overview.file_bytes)]
    for channel in overview.channels:
        concerns += _of_a_channel(channel, overview.now)
    for agent in overview.agents:
        concerns += _of_an_agent(agent, overview.now)
    for channel in overview.channels:
        concerns += _left_behind(channel)
    return concerns


def concerns_about(name: str, overview: Overview) -> list[Concern]:
    """Those of one channel and of its agent, after any that stop every channel."""
    shared = [concern for concern in _of_the_service(overview) if concern.kind in ("restored", "no_worker")]
    (channel,) = (one for one in overview.channels if one.name == name)
    (agent,) = (one for one in overview.agents if one.name == channel.row.transport.agent)
    return [*shared, *_of_a_channel(channel, overview.now), *_of_an_agent(agent, overview.now), *_left_behind(channel)]


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def in_bytes(size: int) -> str:
    for unit, length in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if size >= length:
            return f"{round(size / length, 1):g} {unit}"
    return counted(size, "byte")


def span(seconds: float) -> str:
    """Rounded down."""
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def expiry_warnings(names: Collection[str]) -> list[str]:
    """For whoever pauses these channels: a pause stops no clock."""
    overview = read_overview()
    return [_expiry_warning(channel, overview.now) for channel in overview.channels if channel.name in names]


def _expiry_warning(channel: ChannelHealth, now: datetime) -> str:
    transport = channel.row.transport
    limit = span(settings.AGENTS[transport.agent].start_within_seconds)
    first = channel.first_expiry_at and span((channel.first_expiry_at - now).total_seconds())
    return (
        f"Turns that wait on {channel.name} expire: each fails after {limit} (`start_within_seconds`)"
        + (f", and the first in {first}." if first else ".")
        + f" An unsent reply fails after {span(transport.give_up_after_seconds)}."
    )


def _older(tally: Tally, seconds: float, now: datetime) -> bool:
    return (now - (tally.oldest_at or now)).total_seconds() > seconds


def _of_the_service(overview: Overview) -> Iterator[Concern]:
    if overview.restored_from:
        cause = "Its unfinished work may have been done since the backup, so nothing runs or is sent."
        advice = "Run `raven-reliability recover --restored`."
        yield Concern("restored", "", "This database is a restored backup", cause, advice, overview.restored_from)
    for host, deaths in overview.deaths.items():
        if deaths.count >= MANY_DEATHS * settings.CONFIG.server.workers:
            title, cause = f"Workers on {host} keep dying", f"{deaths.count} have died in the last few minutes."
            advice = "Read the log of `serve`, and the kernel's: they may be running out of memory."
            yield Concern("dying_workers", host, title, cause, advice, deaths.oldest_at, deaths)
    dead = [process for process in overview.processes if process.role == "worker" and not process.alive]
    advice = "Start `raven-reliability serve`, or read its log."
    if not overview.workers:
        cause = "Messages are accepted, but nothing is run, sent or recovered."
        yield Concern("no_worker", "", "No worker is running", cause, advice, dead[0].seen_at if dead else None)
        return
    for process in dead:
        title, cause = f"The worker on {process.host} has died", "Other workers have taken over its work."
        yield Concern("dead_worker", process.host, title, cause, advice, process.seen_at)


def _of_the_store(used: int) -> Iterator[Concern]:
    limit = settings.FILES.max_store_bytes
    if not limit or used < NEARLY_FULL * limit:  # with no room at all, files have been turned off
        return
    holds = f"It holds {in_bytes(used)} of {in_bytes(limit)}."
    advice = "Raise `max_store_mib`, or lower `text_days`, and reload."
    if limit - used < settings.FILES.max_file_bytes:
        cause = f"{holds} A file that does not fit is refused, and text still flows."
        yield Concern("store_full", "", "The file store is full", cause, advice)
    else:
        cause = f"{holds} Once it is full, new files are refused."
        yield Concern("store_filling", "", "The file store is nearly full", cause, advice)


def _of_a_channel(channel: ChannelHealth, now: datetime) -> Iterator[Concern]:
    row, name, waiting = channel.row, channel.name, counted(channel.unsent_deliveries, "delivery", "deliveries")
    if row.paused:
        cause = f"It accepts, but holds {counted(channel.turns.waiting.count, 'turn')} and {waiting}."
        advice = f"Resume it. {_expiry_warning(channel, now)}"
        yield Concern("paused", name, f"{name} is paused", cause, advice, channel.paused_at)
    if row.held_at:
        title, why = f"{name} cannot send", causes.of_channel(name, row.held_code)
        advice = why.remedy
        if channel.unsent_deliveries:
            title, advice = f"{title}, with {waiting} waiting", f"{advice} What waits then goes out by itself."
        yield Concern("held", name, title, why.meaning, advice, row.held_at, channel.unsent, row.held_code)
    if row.deaf_code:
        title, why = f"{name} cannot hear new messages", causes.of_channel(name, row.deaf_code)
        yield Concern("deaf", name, title, why.meaning, why.remedy, row.heard_at, code=row.deaf_code)
    held, due, is_stopped = channel.held_conversations, channel.due, row.paused or row.held_at or row.deaf_code
    if _older(held, HELD_CONVERSATION_SECONDS, now):
        title, code = f"{name} holds {counted(held.count, 'conversation')}", channel.held_conversations_code
        why = causes.of_channel(name, code)
        advice = f"{why.remedy} Each is tried slowly, and at once when that person next writes."
        yield Concern("held_conversations", name, title, why.meaning, advice, held.oldest_at, held, code)
    elif channel.health in ("ok", "failing") and row.transport.pulled and _older(due, NEGLECT_SECONDS, now):
        title, cause = f"No adapter is taking {name}'s messages", f"It has {waiting} waiting."
        yield Concern("no_adapter", name, title, cause, "Start its adapter, or check its token.", due.oldest_at, due)
    elif not (is_stopped or held) and _older(channel.unsent, HELD_CONVERSATION_SECONDS, now):
        title, code, unsent = f"{name} is behind by {waiting}", channel.unsent_code, channel.unsent
        why = causes.of_channel(name, code) if code else UNTRIED
        yield Concern("behind", name, title, why.meaning, why.remedy, unsent.oldest_at, unsent, code)


def _of_an_agent(agent: AgentLoad, now: datetime) -> Iterator[Concern]:
    name, waiting = agent.name, counted(agent.turns.waiting.count, "turn")
    if settings.AGENTS[name].pulled and not agent.turns.running and _older(agent.due, NEGLECT_SECONDS, now):
        title, advice = f"Nobody is pulling the agent {name}", "Start its worker, or check its token."
        yield Concern("no_puller", name, title, f"It has {waiting} waiting.", advice, agent.due.oldest_at, agent.due)
    if hold := agent.hold:
        title, why = f"The agent {name} is held", causes.of_agent(name, hold.code)
        advice = why.remedy
        if agent.turns.waiting:
            title, advice = f"{title}, with {waiting} waiting", f"{advice} The turns then run by themselves."
        yield Concern("agent_held", name, title, why.meaning, advice, hold.held_at, agent.turns.waiting, hold.code)
        return
    for code, refused in agent.refused.items():
        if _older(refused, NEGLECT_SECONDS, now):
            title, why = f"The agent {name} is down, with {waiting} waiting", causes.of_agent(name, code)
            advice = f"{why.remedy} Each turn is tried until its deadline."
            yield Concern("agent_down", name, title, why.meaning, advice, refused.oldest_at, refused, code)


def _left_behind(channel: ChannelHealth) -> Iterator[Concern]:
    name = channel.name
    if channel.is_failing:
        failed, (agent, code) = channel.failed_turns, max(channel.faults, key=channel.faults.__getitem__)
        title, why = f"{counted(failed.count, 'turn')} on {name} failed in the last hour", causes.of_agent(agent, code)
        cause = why.meaning if len(channel.faults) == 1 else f"They have several causes. The commonest: {why.meaning}"
        yield Concern("failing", name, title, cause, why.remedy, None, failed, code)
    if parked := channel.turns.interrupted:
        title = f"{counted(parked.count, 'turn')} on {name} interrupted"
        cause = "A crash cut the run off, and its side effects may have happened. Each sender is told."
        yield Concern("interrupted", name, title, cause, "Retry, or cancel.", parked.oldest_at, parked)
    for code, failed in channel.failed.items():
        title = f"{counted(failed.count, 'delivery', 'deliveries')} on {name} failed"
        why = causes.of_channel(name, code)
        yield Concern("failed", name, title, why.meaning, why.remedy, failed.oldest_at, failed, code)
