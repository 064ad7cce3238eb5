"""Compare what the channel saw and the agents did with what was acknowledged."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from raven_reliability.client import TurnStatus
from raven_reliability.drill.evidence import (
    ENDINGS,
    HURRIED,
    MARK,
    MARKED,
    SAFE,
    Call,
    Evidence,
    Message,
    answer_to,
    is_settled,
)

KINDS = ("lost", "repeated", "reordered", "stranded")


@dataclass
class Story:
    """All the evidence about one acknowledged message."""

    message: Message
    starts: int
    in_time: bool
    bystander: bool
    turns: dict[str, TurnStatus | None] = field(default_factory=dict)
    shown: list[Call] = field(default_factory=list)

    def count(self, type: str) -> int:
        return sum(call.type == type for call in self.shown)

    @property
    def statuses(self) -> list[TurnStatus]:
        return [status for status in self.turns.values() if status]


@dataclass(frozen=True)
class Judgement:
    findings: dict[str, dict[str, str]]  # by kind, what went wrong with each message
    counts: dict[str, int]
    trouble: str | None

    @property
    def passed(self) -> bool:
        return not self.trouble and not any(self.findings.values())


def judge(evidence: Evidence) -> Judgement:
    shown = _as_shown(evidence.calls)
    stories = _stories(evidence, shown)
    findings = {
        kind: {name: why for name, story in stories.items() if (why := "; ".join(check(story)))}
        for kind, check in (("lost", _lost), ("repeated", _repeated), ("stranded", _stranded))
    }
    # A holder that was frozen and replaced may act late, and its sender is told as much.
    runs = [name for name in evidence.ledger if name in stories and not stories[name].count("notice")]
    findings["reordered"] = {
        **dict(_out_of_order(stories, runs, "ran")),
        **dict(_out_of_order(stories, (call.name for call in shown if call.type in ENDINGS), "was answered")),
    }
    counts = {
        "acknowledged": len(stories),
        "posted_again": len(evidence.acks) - len(stories),
        "replied": sum(story.count("reply") > 0 for story in stories.values()),
        "interrupted": sum(story.count("notice") > 0 for story in stories.values()),
        "run_again": sum(story.starts > 1 for story in stories.values()),
        "placeholders": sum(call.type == "progress" for call in shown),
        "sent_again": len(evidence.calls) - len(shown),
        "marked": sum(call.text.startswith(MARK) for call in evidence.calls),
        "finished_in_outage": len(evidence.in_time),
        "bystanders": len(evidence.bystanders),
    }
    idle = None if counts["interrupted"] + counts["run_again"] else "No fault cut a running turn short."
    return Judgement({kind: findings[kind] for kind in KINDS}, counts, evidence.trouble or idle)


def _as_shown(calls: list[Call]) -> list[Call]:
    """A webhook's receiver shows each id once. A person passes over a copy only if it is marked."""
    shown, keys = [], set()
    for call in calls:
        text = call.text.removeprefix(MARK) if call.channel == MARKED else call.text
        if call.key not in keys or (call.channel == MARKED and text == call.text):
            shown.append(replace(call, text=text))
        keys.add(call.key)
    return shown


def _stories(evidence: Evidence, shown: list[Call]) -> dict[str, Story]:
    """In the order of their first acknowledgement."""
    stories: dict[str, Story] = {}
    starts = Counter(evidence.ledger)
    for ack in evidence.acks:
        name = ack.message.name
        story = Story(ack.message, starts[name], name in evidence.in_time, name in evidence.bystanders)
        story = stories.setdefault(name, story)
        story.turns[ack.turn_id] = evidence.statuses.get(ack.turn_id)
    for call in shown:
        if call.name in stories:
            stories[call.name].shown.append(call)
    return stories


def _lost(story: Story) -> Iterator[str]:
    message = story.message
    if len(story.statuses) < len(story.turns):
        yield "the service gave no status for its turn"
    if not any(call.type in ENDINGS for call in story.shown):
        yield "its sender heard no ending"
    elif not story.count("reply") and any(status["state"] == "completed" for status in story.statuses):
        yield "it completed, but its reply never came"
    if any((call.channel, call.conversation) != (message.channel, message.conversation) for call in story.shown):
        yield "its ending or placeholder went to another conversation"
    if any(call.type == "reply" and (call.text != answer_to(message.name) or not story.starts) for call in story.shown):
        yield "its reply is not the agent's answer to it"
    if story.bystander and story.count("notice"):
        yield "it was cut short by another agent"
    # Our agents never fail, but five faults can hit one turn that is run again, and one can outlast a short deadline.
    expected_failures = [("crash_loop", SAFE)] if story.in_time else [("crash_loop", SAFE), ("deadline", HURRIED)]
    for status in story.statuses:
        if status["state"] in ("failed", "cancelled") and (status["reason"], message.channel) not in expected_failures:
            yield f"it ended as {status['state']} ({status['reason']})"


def _repeated(story: Story) -> Iterator[str]:
    if len(story.turns) > 1:
        yield f"it became {len(story.turns)} turns"
    if story.message.channel != SAFE and story.starts > 1:
        yield f"its side effect happened {story.starts} times"
    for type in ENDINGS:  # one of each is right: a late result follows the notice of an interruption
        if story.count(type) > 1:
            yield f"its {type} was shown {story.count(type)} times"


def _stranded(story: Story) -> Iterator[str]:
    if story.shown and story.shown[-1].type == "progress":
        yield "its placeholder is still showing"
    for status in story.statuses:
        if not is_settled(status):
            yield f"it is {status['state']}, with its delivery {status['delivery']['state']}"
        elif status["state"] == "awaiting_confirmation" and story.message.channel == SAFE:
            yield "it waits for a person, though it is safe to run again"


def _out_of_order(stories: dict[str, Story], names: Iterable[str], verb: str) -> Iterator[tuple[str, str]]:
    """The messages that first appear in `names` after a later one of their conversation."""
    places = {name: place for place, name in enumerate(stories)}
    chats: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name in dict.fromkeys(names):
        if story := stories.get(name):
            chats[story.message.channel, story.message.conversation].append(name)
    for chat in chats.values():
        latest = chat[0]
        for name in chat:
            if places[name] < places[latest]:
                yield name, f"it {verb} after {latest}"
            else:
                latest = name
