"""What needs a person, in plain words, the most urgent first."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from django.conf import settings

from turns.monitoring.overview import AgentLoad, ChannelHealth, Overview, Tally

# Work that has been free to take for this long has nobody to take it.
NEGLECT_SECONDS = 30
HELD_CONVERSATION_SECONDS = 600
MANY_DEATHS = 3  # for each worker that a node runs
NEARLY_FULL = 0.8  # of the file store

CAUSES = {
    "unreachable": "it cannot be reached",
    "timeout": "it does not answer in time",
    "connection_lost": "it drops our connections",
    "gave_up": "we tried until give_up_after_seconds had passed",
    "outcome_unknown": "the platform never confirmed them, so they may have been shown",
    "backlog_full": "too many of its turns are waiting",
    "conversation_locked": "someone holds a lock on one of its conversations in the database",
    "login_expired": "its login has expired",
    "bad_key": "it refuses our api_key",
    "no_credit": "its account has no credit left",
    "unknown_model": "it does not know the model",
    "http_401": "it refuses our credentials",
    "http_403": "it refuses our credentials, or the bot is blocked",
    "http_404": "its address is wrong",
    "http_410": "the destination is gone",
    "http_429": "it is throttling us",
}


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


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def in_bytes(size: int) -> str:
    for unit, length in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if size >= length:
            return f"{round(size / length, 1):g} {unit}"
    return counted(size, "byte")


def _because(code: str, otherwise: str) -> str:
    words = CAUSES.get(code, otherwise)
    return f"{words[0].upper()}{words[1:]} ({code})."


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
    row, name, waiting = channel.row, channel.name, counted(channel.unsent.count, "message")
    expired = "login_expired" in (row.held_code, row.deaf_code)
    mend = f"Run `raven-reliability login {name}`." if expired else "Run `raven-reliability doctor`."
    if row.paused:
        cause = f"It accepts, but holds {counted(channel.turns.waiting.count, 'turn')} and {waiting}."
        yield Concern("paused", name, f"{name} is paused", cause, "Resume it.", channel.oldest_wait_at)
    if row.held_at and channel.unsent:
        title, cause = f"{name} cannot send, with {waiting} waiting", _because(row.held_code, "it refuses us")
        advice = f"{mend} Once it is mended, the backlog drains by itself."
        yield Concern("held", name, title, cause, advice, row.held_at, channel.unsent, row.held_code)
    if row.deaf_code:
        cause = _because(row.deaf_code, "listening to it fails")
        yield Concern("deaf", name, f"{name} cannot hear new messages", cause, mend, row.heard_at, code=row.deaf_code)
    held, due = channel.held_conversations, channel.due
    if _older(held, HELD_CONVERSATION_SECONDS, now):
        title, cause = f"{name} holds {counted(held.count, 'conversation')}", "The platform refuses replies to them."
        advice = "Each is tried slowly, and at once when that person next writes."
        yield Concern("held_conversations", name, title, cause, advice, held.oldest_at, held)
    elif channel.health == "ok" and row.transport.pulled and _older(due, NEGLECT_SECONDS, now):
        title, cause = f"No adapter is taking {name}'s messages", f"It has {waiting} waiting."
        yield Concern("no_adapter", name, title, cause, "Start its adapter, or check its token.", due.oldest_at, due)
    elif channel.health in ("ok", "throttled") and not held and _older(channel.unsent, HELD_CONVERSATION_SECONDS, now):
        title, cause = f"{name} is behind by {waiting}", "Its sends are throttled, or keep failing."
        advice = "Open its pending deliveries to see each attempt's code."
        yield Concern("behind", name, title, cause, advice, channel.unsent.oldest_at, channel.unsent)


def _of_an_agent(agent: AgentLoad, now: datetime) -> Iterator[Concern]:
    name, waiting = agent.name, counted(agent.turns.waiting.count, "turn")
    if settings.AGENTS[name].pulled and not agent.turns.running and _older(agent.due, NEGLECT_SECONDS, now):
        title, advice = f"Nobody is pulling the agent {name}", "Start its worker, or check its token."
        yield Concern("no_puller", name, title, f"It has {waiting} waiting.", advice, agent.due.oldest_at, agent.due)
    if hold := agent.hold:
        title, cause = f"The agent {name} is held, with {waiting} waiting", _because(hold.code, "it refuses us")
        advice = "Mend its account, or correct its settings and reload. The turns then run by themselves."
        yield Concern("agent_held", name, title, cause, advice, hold.held_at, agent.turns.waiting, hold.code)
        return
    for code, refused in agent.refused.items():
        if _older(refused, NEGLECT_SECONDS, now):
            title, cause = f"The agent {name} is down, with {waiting} waiting", _because(code, "it refuses us")
            advice = "Run `raven-reliability doctor`. Each turn is tried until its deadline."
            yield Concern("agent_down", name, title, cause, advice, refused.oldest_at, refused, code)


def _left_behind(channel: ChannelHealth) -> Iterator[Concern]:
    name = channel.name
    if parked := channel.turns.interrupted:
        title = f"{counted(parked.count, 'turn')} on {name} interrupted"
        cause = "A crash cut the run off, and its side effects may have happened. Each sender is told."
        yield Concern("interrupted", name, title, cause, "Retry, or cancel.", parked.oldest_at, parked)
    for code, failed in channel.failed.items():
        title = f"{counted(failed.count, 'delivery', 'deliveries')} on {name} failed"
        cause, advice = _because(code, "the platform refused them"), "Mend the cause and redeliver, or withdraw."
        yield Concern("failed", name, title, cause, advice, failed.oldest_at, failed, code)
