"""A state machine over the real transitions, which it calls with batches, as a busy worker does.

Holders and senders stay on its lists, so any of them may report again, late, or twice in one batch.
"""

import sys
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import cycle

import hypothesis
import pytest
from django.db import connection, transaction
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from outbox.base.errors import Fenced, WrongState
from outbox.models import DeliveryRecord, Message
from outbox.sending.outcomes import record_outcomes
from outbox.transport import Outcome, Transport
from raven_reliability.agents.echo import Echo
from raven_reliability.agents.pull import PullAgent
from tests.factories import IncomingFactory
from tests.fakes.chat import Chat, Editing
from tests.harness.batches import together
from tests.harness.steps import claim, sends
from turns.intake.accepting import accept
from turns.models import Heartbeat, Lease, Turn
from turns.operations.retry_and_cancel import cancel_turn, retry_turn
from turns.recovery.sweep import sweep
from turns.runners.base import Failure, Interrupted, NotSent, Question, Reply
from turns.runners.verbs import BeginStep, Emit, EndStep, Start, StepStatus
from turns.runs.results import finish
from turns.runs.verbs import perform

DAY = 86400
ROUND = hypothesis.settings(
    max_examples=8,  # after ten, Hypothesis mostly varies the examples that it has. A new seed reaches more.
    stateful_step_count=30,
    database=None,
    deadline=None,
    phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
    report_multiple_bugs=False,
    suppress_health_check=list(hypothesis.HealthCheck),
)
AGENTS = {
    "safe": Echo(kind="echo", replay_safe=True),
    "unsafe": Echo(kind="echo", replay_safe=False),
    "pull": PullAgent(kind="pull"),
}
RESULTS = [Reply("one\ntwo"), Question("Sure?"), Reply(""), Failure("no"), Interrupted("reset"), NotSent("refused")]
VERBS = [Start(), Start(handle="session"), Emit(key="key", text="meanwhile")]
STEPS = [verb(key=key) for key in ("charge", "ship") for verb in (BeginStep, EndStep)]
STEPS += [BeginStep(key="think", safe=True), EndStep(key="think")]
# Whether the call reached the chat, and what its sender reports. None: the sender vanishes.
SENT = ("landed", "sent")
FATES = [SENT, ("lost", "retry"), ("lost", "blocked"), ("lost", "rejected")]
FATES += [(call, outcome) for call in ("landed", "lost") for outcome in ("unknown", None)]


def batch_of(*parts):
    return st.lists(st.tuples(*parts) if parts[1:] else parts[0], min_size=1, max_size=4)


recent = st.integers(0, 3)  # how far back in a list
fates = batch_of(st.sampled_from(FATES))
authors = st.sampled_from([("c1", "ann"), ("c2", "ann"), ("c3", "bob"), ("c1", "bob")])
texts = st.sampled_from(["hello", "yes", "and more", "/retry", "!stop", "/status", None])  # None: a redelivery


def pick(items, back):
    return items[-1 - back % len(items)]


class Relay(RuleBasedStateMachine):
    def __init__(self, agent, clock, settings, reached):
        super().__init__()
        self.agent, self.clock, self.settings, self.reached = agent, clock, settings, reached
        self.written, self.runs, self.unreported = [], [], []
        self.acknowledged = {}  # the turn of each message id
        self.effects = defaultdict(set)  # the leases under which each step of a run began
        self.steps = defaultdict(set)  # the same for the steps that an agent declares
        self.questions, self.retries = defaultdict(set), 0
        self.scratch = transaction.atomic()
        self.scratch.__enter__()

    @initialize(kind=st.sampled_from([Editing, Transport]), first=batch_of(authors))
    def configure(self, kind, first):
        self.chat = Chat(kind.edits)
        channel = kind(kind="test", agent=self.agent, placeholder_after_seconds=8, give_up_after_seconds=100 * DAY)
        self.settings.CHANNELS = {"shop": channel}
        Heartbeat.objects.create(name="web", role="web", seen_at=self.clock.now())
        self.accept([(author, "hello") for author in first], then_claim=True)

    @rule(messages=batch_of(authors, texts), then_claim=st.booleans())
    def accept(self, messages, then_claim):
        for (conversation, sender), text in messages:
            new = {"conversation": conversation, "sender": sender, "message_id": str(len(self.written)), "text": text}
            self.written.append(IncomingFactory(**new) if text else pick(self.written, len(self.written) % 3))
            self.retries += text == "/retry"
        batch = self.written[-len(messages) :]
        for message, accepted in zip(batch, self.together(accept, batch), strict=True):
            assert self.acknowledged.setdefault(message.message_id, accepted.turn.id) == accepted.turn.id
        if then_claim:
            self.claim()

    @rule()
    def claim(self):
        # Sorted, since ties are broken by random ids, and an example must run the same way twice to be shrunk.
        runs = sorted(claim(self.agent), key=lambda run: run.conversation)
        self.reached["batch for claim"] += len(runs) > 1
        self.runs += runs
        for run in runs if self.agent != "pull" else ():
            self.begin(run)

    def begin(self, run):
        if self.agent != "safe" and run.mode != "resume":
            leases = self.effects[run.turn_id, run.run, len(self.questions[run.turn_id])]
            leases.add(run.lease_id)
            assert len(leases) == 1, "a started run ran again without a person's retry"

    @rule(calls=batch_of(recent, st.sampled_from(VERBS)))
    def perform(self, calls):
        for run, verb, answer in self.on_leases(perform, calls):
            if isinstance(verb, Start) and not isinstance(answer, Fenced):
                self.begin(run)

    @rule(tries=st.lists(batch_of(st.sampled_from([0, 0, 0, 1]), st.sampled_from(STEPS)), min_size=2, max_size=2))
    def take_steps_and_vanish(self, tries):
        for calls in tries:
            self.claim()
            for run, verb, answer in self.on_leases(perform, calls):
                if isinstance(answer, StepStatus) and not (answer.done or verb.safe or self.agent == "safe"):
                    leases = self.steps[run.turn_id, run.run, verb.key]
                    leases.add(run.lease_id)
                    assert len(leases) == 1, "an unsafe step was done again without a person's retry"
            self.wait(20, None)

    @rule(results=batch_of(recent, st.sampled_from(RESULTS)))
    def finish(self, results):
        for run, result, taken in self.on_leases(finish, results):
            if taken and isinstance(result, Question):
                self.questions[run.turn_id].add(run.lease_id)
            elif taken and isinstance(result, NotSent):
                for leases in self.effects.values():
                    leases.discard(run.lease_id)

    def on_leases(self, transition, items):
        chosen = [(pick(self.runs, back), item) for back, item in items]
        answers = self.together(transition, [(run.lease_id, item) for run, item in chosen])
        return [(*pair, answer) for pair, answer in zip(chosen, answers, strict=True)]

    @rule(count=st.integers(1, 3), fates=fates)
    def ask_and_answer(self, count, fates):
        """Chance alone seldom lines these steps up."""
        self.claim()
        self.send([SENT])
        asking = self.runs[-count:]
        self.finish([(back, Question("Sure?")) for back in range(len(asking))])
        self.send(fates)
        self.accept([((run.conversation, run.sender), "yes") for run in asking], then_claim=True)

    @rule(calls=batch_of(recent, st.sampled_from(VERBS)))
    def begin_and_vanish(self, calls):
        """Nor these."""
        self.claim()
        self.perform(calls)
        self.wait(20, None)
        self.claim()

    @rule(back=recent, decision=st.sampled_from(["retry", "cancel"]))
    def decide(self, back, decision):
        run = pick(self.runs, back)
        with suppress(WrongState):
            _, changed = (retry_turn if decision == "retry" else cancel_turn)(run.turn_id, run.run)
            self.retries += changed and decision == "retry"

    @rule(seconds=st.sampled_from([20, 9, 20, 1, 2000, DAY + 1]), fates=st.none() | fates)
    def wait(self, seconds, fates):
        self.clock.advance(seconds)
        Heartbeat.objects.update(seen_at=self.clock.now())
        sweep(self.clock.now())
        if fates:
            self.send(fates)

    @rule(fates=fates)
    def send(self, fates):
        messages = sorted(sends(), key=lambda message: (message.conversation, message.type, message.created_at))
        reports = []
        for message, (call, outcome) in zip(messages, cycle(fates)):
            if call == "landed":
                self.chat.land(message)
            if outcome == "rejected" and message.type == "cleanup":
                outcome = "retry"  # an indicator whose removal is refused for good does stay
            if outcome:
                reports.append((message.attempt_id, Outcome(outcome=outcome, receipt=message.key)))
            elif call == "landed":
                self.unreported.append((message.attempt_id, Outcome(outcome="sent", receipt=message.key)))
        self.together(record_outcomes, reports)

    @rule(backs=batch_of(recent))
    def report_late(self, backs):
        if self.unreported:
            self.together(record_outcomes, [pick(self.unreported, back) for back in backs])

    def together(self, transition, items):
        self.reached[f"batch for {transition.__name__}"] += len(items) > 1
        return together(transition, items)

    @invariant()
    def only_the_first_in_each_queue_is_due_and_only_people_retry(self):
        turns = list(Turn.objects.order_by("place").values("conversation", "place", "state", "due_at", "runs"))
        waiting = Message.objects.exclude(place=None).order_by("place").values("conversation", "state", "due_at")
        for rows, idle in (([t for t in turns if t["place"]], "accepted"), (waiting, "pending")):
            seen = set()
            for row in rows:
                assert (row["state"] != idle or bool(row["due_at"])) == (row["conversation"] not in seen)
                seen.add(row["conversation"])
        assert sum(turn["runs"] - 1 for turn in turns) <= self.retries

    def teardown(self):
        try:
            if not sys.exception():  # or this would hide a step's own failure
                self.settle()
        finally:
            transaction.set_rollback(True)
            self.scratch.__exit__(None, None, None)

    def settle(self):
        """The faults stop, and nobody writes again."""
        for seconds in (20, 700, DAY + 1, 700):
            self.wait(seconds, None)
            while (runs := claim(self.agent)) + (messages := sends()):
                for run in runs:
                    self.begin(run)
                for message in messages:
                    self.chat.land(message)
                if runs:
                    finish([(run.lease_id, Reply("done")) for run in runs])
                if messages:
                    record_outcomes([(one.attempt_id, Outcome(outcome="sent", receipt=one.key)) for one in messages])
        assert set(Turn.objects.exclude(ended_at=None).values_list("id", flat=True)) == set(self.acknowledged.values())
        for delivery in DeliveryRecord.objects.all():
            assert delivery.settled_at
            assert delivery.id in self.chat.endings or (delivery.state, delivery.code) == ("failed", "rejected")
        assert not self.chat.indicators
        connection.check_constraints()  # foreign keys wait for a commit, and this never commits
        for mode, outcome, code in Lease.objects.values_list("mode", "outcome", "code"):
            self.reached.update([mode, outcome, code])


@pytest.mark.django_db
@pytest.mark.parametrize("rounds", [1, pytest.param(5, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("agent", "verdict"), [("safe", "run_again"), ("unsafe", "park"), ("pull", "reattach")])
def test_every_acknowledged_turn_settles_whatever_the_order_of_events(
    agent, verdict, rounds, clock, settings, monkeypatch, pytestconfig
):
    # Raise a batch's error, where the service would try its items one by one and so hide it.
    monkeypatch.setattr("outbox.db.isolation.OUTAGE", Exception)
    settings.AGENTS, reached = AGENTS, Counter()
    for number in range(rounds):
        seeded = hypothesis.seed(f"{agent} {number} of {rounds} {pytestconfig.getoption('hypothesis_seed')}")
        run_state_machine_as_test(seeded(lambda: Relay(agent, clock, settings, reached)), settings=ROUND)
    if rounds > 1:
        batches = {f"batch for {one.__name__}" for one in (claim, accept, perform, finish, record_outcomes)}
        assert {verdict, "answer", "cancelled", "deadline", *batches} <= set(+reached), reached
