"""A seeded walk through one room of a chat: bursts, takes, drafts, choices, edits, deletions and commands."""

from collections import Counter
from contextlib import suppress
from itertools import count
from random import Random

import pytest
from django.db import transaction

from outbox.base.errors import Fenced, KeyReused, WrongState
from outbox.models import Conversation, DeliveryRecord
from raven_reliability.agents.pull import PullAgent
from tests.harness.chat import Chat
from tests.harness.steps import claim, perform_one, report, sends
from turns.intake.accepting import accept
from turns.intake.incoming import Click
from turns.models import Heartbeat, Lease, Turn
from turns.operations.retry_and_cancel import cancel_turn, retry_turn
from turns.recovery.sweep import sweep
from turns.runners.base import Failure, Interrupted, NotSent, Question, Reply
from turns.runners.verbs import BeginStep, Draft, EndStep, Start, Take
from turns.runs.results import finish

DAY = 86400
COMMANDS = ["/stop", "/retry", "/retry", "/status", "/resend", "/new"]
WHAT = [*["words"] * 8, "edited", "deleted", "deleted", "click", "1", *COMMANDS]
WHO, WHERE = [*["ada"] * 6, "ben", "mo"], ["thread", "thread", "thread", "room"]
ENDINGS = ["reply", "reply", "ask", "ask", "approve", "fail", "not sent", "interrupted"]
FATES = ["sent", "sent", "sent", "slow", "timed out", "lands late", "retry"]
EITHER = [False, True]


def pick(items, back):
    return [items[-1 - back % len(items)]] if items else []


class Room:
    def __init__(self, clock, settings, reached):
        self.clock, self.settings, self.reached, self.numbers = clock, settings, reached, count()
        self.chat, self.written, self.questions, self.runs = Chat(settings, clock), [], [], []
        self.given = {}  # the turns whose words each lease's agent knows
        self.answered, self.replies, self.deleted = Counter(), set(), set()
        self.in_flight, self.posted = [], set()

    def step(self, choose):
        batch = [(choose(WHAT), choose(WHO), choose(WHERE), choose(range(4))) for _ in range(choose([1, 1, 2, 3]))]
        ending = choose(ENDINGS), choose(EITHER), choose(FATES)
        hear = self.hear, batch, choose(EITHER)
        act, *arguments = choose(
            [
                hear,
                hear,
                (self.work, choose([None, None, "task"]), choose([None, "a", "b"]), choose(FATES)),
                (self.end, choose([0, 0, 0, 1]), *ending),
                (self.steer_end_and_hear_back, *ending, choose(["click", "1", "words"])),
                (self.stream_and_reply, choose(FATES)),
                (self.decide, choose(range(4)), choose([retry_turn, retry_turn, cancel_turn])),
                (self.wait, choose([3, 20, 20, DAY + 1])),
                (self.send, choose(FATES)),
            ]
        )
        act(*arguments)
        self.check_queues_and_merged_turns()

    def configure(self, safe):
        self.settings.AGENTS = {"assistant": PullAgent(kind="pull", replay_safe=safe)}
        self.chat.configure(moderators=["mo"], give_up_after_seconds=100 * DAY)
        Heartbeat.objects.create(name="web", role="web", seen_at=self.clock.now())
        self.hear([("words", "ada", "thread", 0)] * 2, then_claim=True)

    def hear(self, batch, then_claim):
        accept([heard for event in batch for heard in self.heard(*event)])
        self.deleted |= set(Turn.objects.filter(reason="deleted").values_list("id", flat=True))
        if then_claim:
            self.claim()

    def heard(self, what, sender, where, back):
        fields = {"sender": sender, "conversation": where, "room": "r", "in_thread": where == "thread"}
        if what == "click":
            return [self.chat.heard(click=Click(question=key, choice=0), **fields) for key in pick(self.questions, 0)]
        if what in ("edited", "deleted"):
            return [self.chat.heard("new", message_id=pk, change=what, **fields) for pk in pick(self.written, back)]
        self.written.append(str(next(self.numbers)))
        return [self.chat.heard(what, message_id=self.written[-1], **fields)]

    def claim(self):
        self.advance(1)
        for run in claim():
            earlier = [one for one in self.runs if (one.turn_id, one.run) == (run.turn_id, run.run)]
            if run.mode == "run":
                self.given[run.lease_id] = {message["turn_id"] for message in run.messages}
            else:  # it knows what it knew when it asked or kept its handle, but not what it took in a lost try
                assert run.mode == "answer" or run.handle is not None
                assert run.mode == "resume" or run.messages[0]["sender"] in (run.sender, "mo")
                asked = set(Lease.objects.filter(outcome="asked").values_list("id", flat=True))
                known = [one for one in earlier if run.mode == "resume" or one.lease_id in asked]
                self.given[run.lease_id] = set(self.given[known[-1].lease_id])
            assert not self.given[run.lease_id] & self.deleted
            self.runs.append(run)

    def work(self, handle, key, fate):
        for run in pick(self.runs, 0):
            with suppress(Fenced):
                perform_one(run.lease_id, Draft(text=f"half {next(self.numbers)}"))
                if key:
                    self.hear([("words", run.sender, run.conversation, 0)], then_claim=False)
                    taken = perform_one(run.lease_id, Take(key=key)).items
                    self.given[run.lease_id] |= {message["turn_id"] for message in taken}
                    if key == "a" or handle:
                        perform_one(run.lease_id, Start(handle=handle))
                    else:  # it has steps, so its next try replays what it took
                        with suppress(KeyReused):
                            perform_one(run.lease_id, BeginStep(key=key))
                        perform_one(run.lease_id, EndStep(key=key))
        self.send(fate)

    def end(self, back, how, leaves_unread, fate):
        for run in pick(self.runs, back):
            if Lease.objects.get(id=run.lease_id).outcome == "completed":
                continue
            taken = Turn.objects.filter(merged_into=run.turn_id).exclude(take_key="").values_list("id", flat=True)
            unread = list(taken[:1]) if leaves_unread and how not in ("not sent", "interrupted") else []
            result = {
                "reply": Reply(f"reply {next(self.numbers)}", unread=unread),
                "ask": Question("Where?", choices=["Here"], handle="task", expires_in=10, unread=unread),
                "approve": Question("Sure?", choices=["Yes"], only_choices=True, unread=unread),
                "fail": Failure("no", unread=unread),
                "not sent": NotSent("unreachable"),
                "interrupted": Interrupted("reset"),
            }[how]
            was_open = Lease.objects.filter(id=run.lease_id, closed_at=None).exists()
            if finish([(run.lease_id, result)]) == [True] and (was_open or how == "reply"):
                self.given[run.lease_id] -= set(unread)
                self.reached.update(["unread"] * len(unread))
                if how == "reply":
                    self.answered.update(self.given[run.lease_id])
                    self.replies.add(result.text)
        if fate:
            self.send(fate)

    def steer_end_and_hear_back(self, how, leaves_unread, fate, reply):
        """Chance alone seldom lines these steps up."""
        self.hear([("words", "ada", "thread", 0)], then_claim=True)
        self.work(None, "c", "sent")
        self.end(0, how, leaves_unread, "sent")
        self.send("sent"), self.send(fate)
        self.hear([(reply, "ada", "thread", 0)], then_claim=True)

    def stream_and_reply(self, fate):
        """The last draft meets this fate, just before the reply goes out."""
        self.hear([("words", "ada", "room", 0)], then_claim=True)
        for drafts_fate in ("sent", "sent", fate):
            self.advance(2)
            self.work(None, None, drafts_fate)
        self.end(0, "reply", leaves_unread=False, fate="sent")

    def decide(self, back, decision):
        for turn in Turn.objects.filter(message_id__in=pick(self.written, back)):
            with suppress(WrongState):
                decision(turn.id, turn.runs)

    def wait(self, seconds):
        self.advance(seconds)
        Heartbeat.objects.update(seen_at=self.clock.now())
        sweep(self.clock.now())
        self.claim()

    def advance(self, seconds):
        """A call takes a few seconds at most."""
        self.clock.advance(seconds)
        self.arrive(older_than=5)

    def arrive(self, older_than):
        for call in list(self.in_flight):
            message, fate, began = call
            if (self.clock.now() - began).total_seconds() >= older_than:
                self.in_flight.remove(call)
                self.land(message, reported=fate == "slow")

    def send(self, fate):
        messages = sends()
        for message in messages:
            if fate == "sent":
                self.land(message, reported=True)
            elif fate != "slow":
                report(message, "retry" if fate == "retry" else "unknown")
            if fate in ("slow", "lands late"):
                self.in_flight.append((message, fate, self.clock.now()))
        return messages

    def land(self, message, reported):
        """The platform drops a post whose key it has seen, and an edit of what is gone."""
        chat, target = self.chat, message.target
        key = target.receipt or target.key if target else message.key
        if message.type == "cleanup":
            chat.buttons.pop(key, None)
            if target.type != "question":
                chat.reactions.discard(key)
                chat.posts.pop(key, None)
        elif key in chat.posts if target else key not in self.posted:
            self.posted.add(key)
            chat.land(message)
            self.questions += [message.key] if message.choices else []
        if reported:
            report(message, receipt=key)

    def check_queues_and_merged_turns(self):
        columns = ("id", "conversation", "place", "phase", "state", "due_at", "merged_into")
        turns = {turn.id: turn for turn in Turn.objects.order_by("place").values_list(*columns, named=True)}
        for pk, length in Conversation.objects.values_list("id", "queued_turns"):
            queue = [turn for turn in turns.values() if turn.conversation == pk and turn.place]
            heads = [turn for turn in queue if turn.due_at or turn.phase != "queued"]
            assert (len(queue), heads) == (length, queue[:1])
        for turn in turns.values():
            assert (turn.phase == "merged") == bool(turn.merged_into)
            assert turn.state == turns[turn.merged_into or turn.id].state

    def settle(self):
        """The faults stop, and nobody writes again."""
        for seconds in (20, DAY + 1, DAY + 1, 700):
            ended = len(self.runs)
            self.wait(seconds)
            while self.send("sent") or ended < len(self.runs):
                for back in range(len(self.runs) - ended):
                    self.end(back, "reply", leaves_unread=False, fate=None)
                ended = len(self.runs)
                self.claim()
        assert not Turn.objects.filter(ended_at=None)
        assert not DeliveryRecord.objects.filter(settled_at=None)
        completed = Turn.objects.filter(state="completed").exclude(phase="handled")
        assert self.answered == Counter(completed.values_list("id", flat=True)), "each is read once"
        shown, notices = [text for _, text in self.chat.posts.values()], self.settings.NOTICES
        assert self.replies <= set(shown)
        passing = (notices.working, notices.waiting, notices.behind, "half")
        assert ([text for text in shown if text.startswith(passing)], self.chat.buttons) == ([], {})
        assert not self.chat.reactions
        self.reached.update(Lease.objects.values_list("mode", flat=True))
        self.reached.update(word for row in Turn.objects.values_list("phase", "reason") for word in row)


@pytest.mark.parametrize("safe", EITHER, ids=["unsafe", "replay-safe"])
def test_every_message_is_read_once_and_nothing_is_stranded_whatever_the_order(db, clock, settings, safe):
    reached = Counter()
    for seed in range(8):
        with transaction.atomic():
            room, choose = Room(clock, settings, reached), Random(f"{safe} {seed}").choice
            room.configure(safe)
            for _ in range(25):
                room.step(choose)
            room.settle()
            transaction.set_rollback(True)
    assert {"merged", "unread", "deleted", "answer", "resume", "sender"} <= set(reached), reached
