"""Gather the evidence about each acknowledged message."""

from collections import Counter
from dataclasses import dataclass, field, replace

from raven_reliability.client import TurnStatus
from raven_reliability.drill.evidence import CHOSEN, MARK, MARKED, REMINDER, Call, Evidence, Message, answer_to


@dataclass(eq=False)
class Story:
    message: Message
    starts: int
    in_time: bool
    bystander: bool
    reloaded: bool
    turns: dict[str, TurnStatus | None] = field(default_factory=dict)
    shown: list[Call] = field(default_factory=list)
    digests: list[str | None] = field(default_factory=list)  # of the files that came with what was shown
    merged_into: "Story | None" = None
    merged: list["Story"] = field(default_factory=list)

    def count(self, type: str) -> int:
        return sum(call.type == type and call.text != REMINDER for call in self.shown)

    @property
    def statuses(self) -> list[TurnStatus]:
        return [status for status in self.turns.values() if status]

    @property
    def first(self) -> "Story":
        """The message that began its run, and gets the ending for all."""
        return self.merged_into or self

    @property
    def right_reply(self) -> str:
        names = [story.message.name for story in (self, *self.merged)]
        return answer_to(" ".join([*names, CHOSEN] if self.count("question") else names))


def as_shown(calls: list[Call]) -> list[Call]:
    """A webhook's receiver shows each id once. A person passes over a copy only if it is marked."""
    shown, keys = [], set()
    for call in calls:
        text = call.text.removeprefix(MARK) if call.channel == MARKED else call.text
        if call.key not in keys or (call.channel == MARKED and text == call.text):
            shown.append(replace(call, text=text))
        keys.add(call.key)
    return shown


def stories_in(evidence: Evidence, shown: list[Call]) -> dict[str, Story]:
    """In the order of their first acknowledgement."""
    stories: dict[str, Story] = {}
    starts = Counter(evidence.ledger)
    for ack in evidence.acks:
        name = ack.message.name
        story = Story(
            ack.message, starts[name], name in evidence.in_time, name in evidence.bystanders, name in evidence.reloaded
        )
        story = stories.setdefault(name, story)
        story.turns[ack.turn_id] = evidence.statuses.get(ack.turn_id)
    for call in shown:
        if call.name in stories:
            stories[call.name].shown.append(call)
            stories[call.name].digests += map(evidence.digests.get, call.file_ids)
    by_turn = {turn_id: story for story in stories.values() for turn_id in story.turns}
    for story in stories.values():
        if story.statuses and (first := by_turn.get(story.statuses[0]["merged_into"] or "")):
            story.merged_into = first
            first.merged.append(story)
    return stories
