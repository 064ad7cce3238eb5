"""A state machine over one room of a chat: bursts, takes, drafts, choices, edits, deletions and commands."""

from collections import Counter
from contextlib import suppress
from itertools import count

import hypothesis
from django.db import transaction
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from outbox.base.errors import Fenced, WrongState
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
from turns.runners.verbs import Draft, Start, Take
from turns.runs.results import finish

DAY = 86400
COMMANDS = ["/stop", "/retry", "/retry", "/status", "/resend", "/new"]
events = st.tuples(
    st.sampled_from([*["words"] * 8, "edited", "deleted", "deleted", "click", "1", *COMMANDS]),
    st.sampled_from([*["ada"] * 6, "ben", "mo"]),
    st.sampled_from(["thread", "thread", "thread", "room"]),
    st.integers(0, 3),
)
endings = st.sampled_from(["reply", "reply", "ask", "ask", "approve", "fail", "not sent", "interrupted"])
fates = st.sampled_from(["sent", "sent", "sent", "slow", "timed out", "lands late", "retry"])


def pick(items, back):
    return [items[-1 - back % len(items)]] if items else []


class Room(RuleBasedStateMachine):
    def __init__(self, clock, settings, reached):
        super().__init__()
        self.clock, self.settings, self.reached, self.numbers = clock, settings, reached, count()
        self.chat, self.written, self.questions, self.runs = Chat(settings, clock), [], [], []
        self.given = {}  # the turns whose words each lease's agent knows
        self.answered, self.replies, self.deleted = Counter(), set(), set()
        self.in_flight, self.posted = [], set()
        self.scratch = transaction.atomic()
        self.scratch.__enter__()

    @initialize(safe=st.booleans())
    def configure(self, safe):
        self.settings.AGENTS = {"assistant": PullAgent(kind="pull", replay_safe=safe)}
        self.chat.configure(moderators=["mo"], give_up_after_seconds=100 * DAY)
        Heartbeat.objects.create(name="web", role="web", seen_at=self.clock.now())
        self.hear([("words", "ada", "thread", 0)] * 2, then_claim=True)

    @rule(batch=st.lists(events, min_size=1, max_size=3), then_claim=st.booleans())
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

    @rule()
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

    @rule(handle=st.sampled_from([None, None, "task"]), key=st.sampled_from([None, "a", "b"]), fate=fates)
    def work(self, handle, key, fate):
        for run in pick(self.runs, 0):
            with suppress(Fenced):
                perform_one(run.lease_id, Draft(text=f"half {next(self.numbers)}"))
                if key:
                    self.hear([("words", run.sender, run.conversation, 0)], then_claim=False)
                    taken = perform_one(run.lease_id, Take(key=key)).items
                    self.given[run.lease_id] |= {message["turn_id"] for message in taken}
                    perform_one(run.lease_id, Start(handle=handle))
        self.send(fate)

    @rule(back=st.sampled_from([0, 0, 0, 1]), how=endings, leaves_unread=st.booleans(), fate=fates)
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

    @rule(back=st.integers(0, 3), decision=st.sampled_from([retry_turn, retry_turn, cancel_turn]))
    def decide(self, back, decision):
        for turn in Turn.objects.filter(message_id__in=pick(self.written, back)):
            with suppress(WrongState):
                decision(turn.id, turn.runs)

    @rule(seconds=st.sampled_from([3, 20, 20, DAY + 1]))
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

    @rule(fate=fates)
    def go_on_sending(self, fate):
        self.send(fate)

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

    @invariant()
    def every_queue_has_one_head_and_merged_turns_follow_theirs(self):
        columns = ("id", "conversation", "place", "phase", "state", "due_at", "merged_into")
        turns = {turn.id: turn for turn in Turn.objects.order_by("place").values_list(*columns, named=True)}
        for pk, length in Conversation.objects.values_list("id", "queued_turns"):
            queue = [turn for turn in turns.values() if turn.conversation == pk and turn.place]
            heads = [turn for turn in queue if turn.due_at or turn.phase != "queued"]
            assert (len(queue), heads) == (length, queue[:1])
        for turn in turns.values():
            assert (turn.phase == "merged") == bool(turn.merged_into)
            assert turn.state == turns[turn.merged_into or turn.id].state

    def teardown(self):
        try:
            self.settle()
        finally:
            transaction.set_rollback(True)
            self.scratch.__exit__(None, None, None)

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
        assert not Turn.objects.filter(ended_at=None) and not DeliveryRecord.objects.filter(settled_at=None)
        completed = Turn.objects.filter(state="completed").exclude(phase="handled")
        assert self.answered == Counter(completed.values_list("id", flat=True)), "each is read once"
        shown, notices = [text for _, text in self.chat.posts.values()], self.settings.NOTICES
        assert self.replies <= set(shown)
        passing = (notices.working, notices.waiting, notices.behind, "half")
        assert ([text for text in shown if text.startswith(passing)], self.chat.buttons) == ([], {})
        assert not self.chat.reactions
        self.reached.update(Lease.objects.values_list("mode", flat=True))
        self.reached.update(word for row in Turn.objects.values_list("phase", "reason") for word in row)


def test_every_message_is_read_once_and_nothing_is_stranded_whatever_the_order(db, clock, settings):
    reached = Counter()
    budget = hypothesis.settings(
        max_examples=20,
        stateful_step_count=30,
        deadline=None,
        database=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    run_state_machine_as_test(hypothesis.seed(1)(lambda: Room(clock, settings, reached)), settings=budget)
    assert {"merged", "unread", "deleted", "answer", "resume", "sender"} <= set(reached), reached
