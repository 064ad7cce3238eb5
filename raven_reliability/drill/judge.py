"""Compare what the channel saw and the agents did with what was acknowledged."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from raven_reliability.drill import files
from raven_reliability.drill.evidence import (
    ENDINGS,
    HURRIED,
    IN_DOUBT,
    MARK,
    REPLAY_SAFE,
    STEPS,
    TALKS,
    Evidence,
    is_settled,
)
from raven_reliability.drill.stories import Story, as_shown, stories_in

KINDS = ("lost", "repeated", "reordered", "stranded", "leaked")


@dataclass(frozen=True)
class Judgement:
    findings: dict[str, dict[str, str]]  # by kind, what went wrong with each message
    counts: dict[str, int]
    trouble: str | None

    @property
    def passed(self) -> bool:
        return not self.trouble and not any(self.findings.values())


def judge(evidence: Evidence) -> Judgement:
    shown = as_shown(evidence.calls)
    stories = stories_in(evidence, shown)
    findings = {
        kind: {name: why for name, story in stories.items() if (why := "; ".join(check(story)))}
        for kind, check in (("lost", _lost), ("repeated", _repeated), ("stranded", _stranded))
    }
    for first, *others in evidence.bursts:
        apart = [name for name in others if stories[name].first is not stories[first].first]
        findings["repeated"] |= dict.fromkeys(apart, f"it waited with {first}, but got a run of its own")
    # A holder that was frozen and replaced may act late, and its sender is told as much.
    queued = {name: story for name, story in stories.items() if not story.message.is_choice}
    runs = [name for name in evidence.ledger if name in queued and not queued[name].first.count("notice")]
    findings["reordered"] = {
        **dict(_out_of_order(queued, runs, "ran")),
        **dict(_out_of_order(queued, (call.name for call in shown if call.is_ending), "was answered")),
    }
    findings["leaked"] = dict.fromkeys(evidence.logged, "it is in the log of a node")
    told = [story.message.channel for story in stories.values() if story.first.count("notice")]
    plain = [story for story in stories.values() if story.message.channel not in TALKS]
    counts = {
        "acknowledged": len(plain),
        "posted_again": len(evidence.acks) - len(stories),
        "replied": sum(story.count("reply") > 0 for story in plain),
        "interrupted": sum(story.count("notice") > 0 for story in plain),
        "run_again": sum(story.starts > 1 for story in plain),
        "conversed": len(stories) - len(plain),
        "told": len(told),
        "told_despite_steps": told.count(STEPS),
        "merged": sum(len(story.merged) for story in stories.values()),
        "drafts": sum(call.draft for call in shown),
        "questions": sum(call.type == "question" for call in shown),
        "placeholders": sum(call.type == "progress" and not call.draft for call in shown),
        "files": sum(len(story.digests) for story in plain),
        "sent_again": len(evidence.calls) - len(shown),
        "marked": sum(call.text.startswith(MARK) for call in evidence.calls),
        "finished_in_outage": len(evidence.in_time),
        "bystanders": len(evidence.bystanders),
        "reloaded": len(evidence.reloaded),
    }
    idle = None if counts["interrupted"] + counts["run_again"] else "No fault cut a running turn short."
    return Judgement({kind: findings[kind] for kind in KINDS}, counts, evidence.trouble or idle)


def _lost(story: Story) -> Iterator[str]:
    message, first = story.message, story.first
    if len(story.statuses) < len(story.turns):
        yield "the service gave no status for its turn"
    if message.is_choice:
        if any(status["reason"] != "answer" for status in story.statuses):
            yield "it was not taken for the answer to its question"
    elif not any(call.is_ending for call in first.shown):
        yield "its sender heard no ending"
    elif not first.count("reply") and any(status["state"] == "completed" for status in story.statuses):
        yield "it completed, but its reply never came"
    if story.merged_into and first.count("reply") and not story.starts:
        yield f"it was merged into {first.message.name}, whose agent never read it"
    if any((call.channel, call.conversation) != (message.channel, message.conversation) for call in story.shown):
        yield "its ending or placeholder went to another conversation"
    if any(call.type == "reply" and (call.text != story.right_reply or not story.starts) for call in story.shown):
        yield "its reply is not the agent's answer to it"
    if message.has_file and (replies := story.count("reply")):
        if len(story.digests) < replies or None in story.digests:
            yield "its file did not come back"
        elif story.digests != [files.digest(files.made_from(files.sent_with(message.name)))] * replies:
            yield "its file came back with other bytes"
    if story.bystander and story.count("notice"):
        yield "it was cut short by another agent"
    if story.reloaded and story.count("notice"):
        yield "it was cut short by a reload"
    # Our agents never fail, but five faults can hit one turn that is run again, and one can outlast a short deadline.
    expected_failures = [("crash_loop", channel) for channel in (*REPLAY_SAFE, STEPS)]
    expected_failures += [] if story.in_time else [("deadline", HURRIED)]
    for status in story.statuses:
        if status["state"] in ("failed", "cancelled") and (status["reason"], message.channel) not in expected_failures:
            yield f"it ended as {status['state']} ({status['reason']})"


def _repeated(story: Story) -> Iterator[str]:
    if len(story.turns) > 1:
        yield f"it became {len(story.turns)} turns"
    if story.message.channel not in REPLAY_SAFE and story.starts > 1:
        yield f"its side effect happened {story.starts} times"
    if story.merged_into and any(call.is_ending for call in story.shown):
        yield f"it shares the run of {story.first.message.name}, but got an ending of its own"
    for type in (*ENDINGS, "question"):  # one of each is right: a late result follows the notice of an interruption
        if story.count(type) > 1:
            yield f"its {type} was shown {story.count(type)} times"


def _stranded(story: Story) -> Iterator[str]:
    if story.shown and story.shown[-1].type == "progress":
        yield f"{'half an answer' if story.shown[-1].draft else 'its placeholder'} is still showing"
    names_a_step = any(IN_DOUBT in call.text for call in story.shown)
    for status in story.statuses:
        if not is_settled(status):
            yield f"it is {status['state']}, with its delivery {status['delivery']['state']}"
        elif status["state"] == "awaiting_confirmation" and story.message.channel in REPLAY_SAFE:
            yield "it waits for a person, though it is safe to run again"
        elif status["state"] == "awaiting_confirmation" and story.message.channel == STEPS and not names_a_step:
            yield "it waits for a person, though none of its steps is in doubt"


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
