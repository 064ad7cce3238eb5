"""A state machine over the real transitions. Holders and senders stay on its lists, so any may report again, late."""

from collections import Counter, defaultdict
from contextlib import suppress
from typing import ClassVar

import hypothesis
import pytest
from django.db import transaction
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from outbox.base.errors import Fenced, WrongState
from outbox.models import DeliveryRecord, Message
from outbox.transport import INDICATORS, Transport
from raven_reliability.agents.echo import Echo
from raven_reliability.agents.pull import PullAgent
from tests.factories import TurnFactory
from tests.harness.steps import check_in, claim, complete, emit, report, sends
from turns.models import Heartbeat, Lease, Turn
from turns.operations.retry_and_cancel import cancel_turn, retry_turn
from turns.recovery.sweep import sweep
from turns.runners.base import Failure, Interrupted, Question, Reply
from turns.runs.results import finish

DAY = 86400
AGENTS = ("safe", "unsafe", "pull")
RESULTS = [Question("Sure?"), Reply("one\ntwo"), Reply(""), Failure("no"), Interrupted("reset")]
# Whether the call reached the chat, and what its sender reports. None: the sender vanishes.
FATES = [(True, "sent"), (False, "retry"), (False, "blocked"), (False, "rejected")]
FATES += [(landed, outcome) for landed in (True, False) for outcome in ("unknown", None)]
recent = st.integers(0, 2)


class Editing(Transport):
    reacts: ClassVar[bool] = True
    edits: ClassVar[bool] = True

    def plan(self, text, attachments):
        return [{"text": line} for line in text.split("\n")]


def pick(items, back):
    return [items[-1 - back % len(items)]] if items else []


class Relay(RuleBasedStateMachine):
    def __init__(self, clock, settings, reached):
        super().__init__()
        self.clock, self.settings, self.reached = clock, settings, reached
        self.turns, self.runs, self.unreported = [], [], []
        self.showing = {}  # each mark in the chat, and its delivery
        self.heard = set()  # the deliveries whose ending reached the chat
        self.effects = defaultdict(set)  # the leases under which each step of a run began
        self.questions, self.retries = defaultdict(set), 0
        self.scratch = transaction.atomic()
        self.scratch.__enter__()

    @initialize(agent=st.sampled_from(AGENTS), kind=st.sampled_from([Editing, Transport]))
    def configure(self, agent, kind):
        self.agent, self.edits = agent, kind.edits
        channel = kind(kind="test", agent=agent, placeholder_after_seconds=8, give_up_after_seconds=100 * DAY)
        self.settings.CHANNELS = {"shop": channel}
        Heartbeat.objects.create(name="web", role="web", seen_at=self.clock.now())
        self.accept("c1", "ann", at_once=True)

    @rule(conversation_id=st.sampled_from(["c1", "c2"]), sender=st.sampled_from(["ann", "bob"]), at_once=st.booleans())
    def accept(self, conversation_id, sender, at_once):
        self.turns.append(TurnFactory(conversation=conversation_id, sender=sender))
        if at_once:
            self.claim()

    @rule(text=st.sampled_from(["yes", "/retry", "!stop", "/status"]), read_first=st.booleans())
    def write_back(self, text, read_first):
        if read_first:
            self.send(FATES[0])
        self.retries += text == "/retry"
        self.turns.append(TurnFactory(sender="ann", text=text))

    @rule(back=recent)
    def redeliver_inbound(self, back):
        for turn in pick(self.turns, back):
            again = TurnFactory(conversation=turn.conversation.address, message_id=turn.message_id, text=turn.text)
            assert again.id == turn.id

    @rule()
    def claim(self):
        runs = claim(self.agent)
        self.runs += runs
        for run in runs if self.agent != "pull" else ():
            self.begin(run)

    def begin(self, run):
        if self.agent != "safe" and run.mode != "resume":
            leases = self.effects[run.turn_id, run.run, len(self.questions[run.turn_id])]
            leases.add(run.lease_id)
            assert len(leases) == 1, "a started run ran again without a person's retry"

    @rule(back=recent, handle=st.sampled_from([None, "session"]), speak=st.booleans())
    def start(self, back, handle, speak):
        for run in pick(self.runs, back):
            with suppress(Fenced):
                if check_in(run.lease_id, start=True, handle=handle) is not None:
                    self.begin(run)
                if speak:
                    emit(run.lease_id, "key", "meanwhile", ())

    @rule(back=recent, result=st.sampled_from(RESULTS))
    def finish(self, back, result):
        for run in pick(self.runs, back):
            if finish([(run.lease_id, result)]) == [True] and isinstance(result, Question):
                self.questions[run.turn_id].add(run.lease_id)

    @rule(fate=st.sampled_from(FATES))
    def ask_and_answer(self, fate):
        """Chance alone seldom lines these steps up."""
        self.claim()
        for run in pick(self.runs, 0):
            self.finish(0, Question("Sure?"))
            self.send(fate)
            self.turns.append(TurnFactory(conversation=run.conversation, sender=run.sender, text="yes"))
            self.claim()

    @rule(back=recent, decision=st.sampled_from([retry_turn, cancel_turn]))
    def decide(self, back, decision):
        for run in pick(self.runs, back):
            with suppress(WrongState):
                self.retries += decision(run.turn_id, run.run)[1] and decision is retry_turn

    @rule(seconds=st.sampled_from([20, 9, 20, 1, 2000, DAY + 1]), fate=st.none() | st.sampled_from(FATES))
    def wait(self, seconds, fate=None):
        self.clock.advance(seconds)
        Heartbeat.objects.update(seen_at=self.clock.now())
        sweep(self.clock.now())
        if fate:
            self.send(fate)

    @rule(fate=st.sampled_from(FATES))
    def send(self, fate):
        landed, outcome = fate
        for message in sends():
            if landed:
                self.land(message)
            if outcome == "rejected" and message.type == "cleanup":
                report(message, "retry")  # a mark whose removal is refused for good does stay
            elif outcome:
                report(message, outcome, receipt=message.key)
            elif landed:
                self.unreported.append(message)

    def land(self, message):
        if message.final:
            self.heard.add(message.delivery_id)
        if message.type in INDICATORS:
            self.showing[message.key] = message.delivery_id
        elif message.target:
            self.showing.pop(message.target.key, None)
        elif not self.edits and (message.final or message.type != "reply"):
            self.showing = {key: owner for key, owner in self.showing.items() if owner != message.delivery_id}

    @rule(back=recent)
    def report_late(self, back):
        for message in pick(self.unreported, back):
            report(message, receipt=message.key)

    @invariant()
    def every_lane_has_its_head_and_only_people_retry(self):
        turns = list(Turn.objects.order_by("place").values("conversation", "place", "state", "due_at", "runs"))
        waiting = Message.objects.exclude(place=None).order_by("place").values("conversation", "state", "due_at")
        for rows, idle in (([t for t in turns if t["place"]], "accepted"), (waiting, "pending")):
            headed = set()
            for row in rows:
                assert (row["state"] != idle or bool(row["due_at"])) == (row["conversation"] not in headed)
                headed.add(row["conversation"])
        assert sum(turn["runs"] - 1 for turn in turns) <= self.retries

    def teardown(self):
        try:
            self.settle()
        finally:
            transaction.set_rollback(True)
            self.scratch.__exit__(None, None, None)

    def settle(self):
        """The faults stop, and nobody writes again."""
        for seconds in (20, 700, DAY + 1, 700):
            self.wait(seconds)
            while (runs := claim(self.agent)) + (messages := sends()):
                for run in runs:
                    self.begin(run)
                    complete(run)
                for message in messages:
                    self.land(message)
                    report(message, receipt=message.key)
        assert set(Turn.objects.exclude(ended_at=None).values_list("id", flat=True)) == {t.id for t in self.turns}
        for delivery in DeliveryRecord.objects.all():
            assert delivery.settled_at
            assert delivery.id in self.heard or (delivery.state, delivery.code) == ("failed", "rejected")
        assert not self.showing
        for mode, outcome, code in Lease.objects.values_list("mode", "outcome", "code"):
            self.reached.update([mode, outcome, code])


@pytest.mark.django_db
def test_every_acknowledged_turn_settles_whatever_the_order_of_events(clock, settings):
    settings.AGENTS = {
        "safe": Echo(kind="echo", replay_safe=True),
        "unsafe": Echo(kind="echo", replay_safe=False),
        "pull": PullAgent(kind="pull"),
    }
    reached = Counter()
    budget = hypothesis.settings(
        max_examples=50,
        stateful_step_count=40,
        deadline=None,
        database=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    run_state_machine_as_test(hypothesis.seed(3)(lambda: Relay(clock, settings, reached)), settings=budget)
    assert {"answer", "park", "run_again", "reattach", "cancelled", "deadline"} <= set(reached), reached
