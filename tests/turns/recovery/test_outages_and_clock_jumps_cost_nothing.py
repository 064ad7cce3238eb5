from types import SimpleNamespace

import pytest

from raven_reliability.worker import loop
from tests.factories import TurnFactory
from tests.harness.steps import check_in, claim, complete, deliver, fresh, report, sends
from tests.outbox.moves import queue
from turns.recovery import heartbeats
from turns.recovery.heartbeats import OwnHeartbeat, Role
from turns.recovery.sweep import sweep
from turns.runners.base import Question
from turns.runs.results import finish

pytestmark = pytest.mark.django_db
HOUR = 3600


class Processes:
    """The pulses of a web process and a worker. `clock.advance` is a jump to them; `down` and `live` are time."""

    def __init__(self, clock):
        self.clock, self.elapsed = clock, 0.0

    def monotonic(self):
        self.elapsed += 0.001
        return self.elapsed

    def start(self):
        self.web, self.worker = OwnHeartbeat(Role.WEB), OwnHeartbeat(Role.WORKER)
        self.live(1)

    def down(self, seconds):
        self.elapsed += seconds
        self.clock.advance(seconds)

    def live(self, seconds, web=True):
        for _ in range(seconds):
            self.down(1)
            sweep(self.worker.beat())
            if web:
                self.web.beat()


@pytest.fixture
def service(clock, monkeypatch, configure):
    configure("""
        agents.assistant = { kind = "echo", replay_safe = false }
        agents.remote = { kind = "pull", deadline_seconds = 300 }
        channels.shop = { kind = "pull", agent = "assistant" }
        channels.far = { kind = "pull", agent = "remote" }
        clients.test = { token = "token-of-the-test-client", channels = ["shop", "far"], agents = ["remote"] }
    """)
    processes = Processes(clock)
    monkeypatch.setattr(heartbeats, "time", SimpleNamespace(monotonic=processes.monotonic))
    processes.start()
    return processes


def pulled_run(handle=None):
    turn = TurnFactory(channel="far")
    (run,) = claim("remote")
    check_in(run.lease_id, start=True, handle=handle)
    return turn, run


@pytest.mark.parametrize("jumps", [[HOUR], [-HOUR], [HOUR, -HOUR], [-HOUR, HOUR]], ids=str)
def test_a_jump_of_the_clock_stalls_nothing_and_repeats_nothing(service, clock, jumps):
    queue("owed", "c3")
    report(sends()[0], "retry", retry_after=2)
    running, (far, far_run) = TurnFactory(), pulled_run()
    (run,) = claim()
    pending = TurnFactory(conversation="c2")

    for jump in jumps:
        clock.advance(jump)
        service.live(3)

    assert (fresh(running).state, fresh(far).state) == ("running", "running")
    assert (fresh(running).deadline_at - clock.now()).total_seconds() == pytest.approx(1800 - 3 * len(jumps), abs=3)
    assert [one.turn_id for one in claim()] == [pending.id]
    assert [complete(run), complete(far_run)] == [True, True]
    assert sorted(text for _, text in deliver()) == ["done", "owed"]


def test_a_step_back_does_not_lengthen_a_wait_that_is_older_than_the_step(service, clock):
    turn = TurnFactory()
    finish([(claim()[0].lease_id, Question("Sure?"))])
    service.down(2 * HOUR)
    service.live(1)
    clock.advance(-HOUR)
    service.live(1)
    assert (fresh(turn).deadline_at - clock.now()).total_seconds() == pytest.approx(22 * HOUR, abs=5)


def test_a_step_back_after_a_clean_stop_stalls_nothing(service, clock):
    turn = TurnFactory()
    service.worker.stop()
    assert not heartbeats.is_alive(Role.WORKER, clock.now())
    clock.advance(-HOUR)
    service.start()
    service.live(16)
    assert [run.turn_id for run in claim()] == [turn.id]


@pytest.mark.parametrize("outage", ["restart", "database", "web"])
def test_a_holder_gets_one_lease_period_from_the_end_of_our_outage(service, outage):
    turn, _ = pulled_run()
    if outage == "web":
        service.live(60, web=False)
    else:
        service.down(60)
    if outage == "restart":
        service.start()
    service.live(14)
    assert fresh(turn).state == "running"
    service.live(4)
    assert fresh(turn).reason == "interrupted"


@pytest.mark.parametrize("outage", ["restart", "database", pytest.param("web", marks=pytest.mark.slow)])
def test_a_run_that_finished_in_time_is_answered_although_our_outage_passed_its_deadline(service, outage):
    _, run = pulled_run()
    service.live(400, web=False) if outage == "web" else service.down(400)
    service.start() if outage == "restart" else service.live(5)
    assert complete(run)
    assert deliver("far") == [("reply", "done")]


def test_a_short_outage_across_the_deadline_costs_no_answer_either(service, settings):
    settings.AGENTS["remote"] = settings.AGENTS["remote"].model_copy(update={"deadline_seconds": 30})
    turn, run = pulled_run()
    while (fresh(turn).deadline_at - service.clock.now()).total_seconds() > 2:
        check_in(run.lease_id, start=False)
        service.live(1)
    service.down(2)
    service.worker.cut_off = True
    service.live(3)
    assert complete(run)


def test_a_deadline_does_not_wait_for_ever_for_the_api(service, settings):
    pulled_run()
    service.down(890)
    service.live(20, web=False)
    assert deliver("far") == [("notice", settings.NOTICES.deadline)]


def test_a_node_with_a_shorter_lease_cuts_no_other_holders_short(service, settings):
    turn, run = pulled_run()
    settings.LEASE_SECONDS = 2
    service.start()
    service.live(10)
    assert fresh(turn).state == "running"
    check_in(run.lease_id, start=False)
    service.live(10)
    assert fresh(turn).state == "running"


def test_a_restart_loop_puts_a_deadline_off_only_once(service, settings):
    turn, _ = pulled_run("session")
    for _ in range(10):
        service.down(30)
        service.start()
        assert fresh(turn).state == "running"
    service.down(30)
    service.start()
    assert deliver("far") == [("notice", settings.NOTICES.deadline)]


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(("duty_seconds", "state"), [(4, "awaiting_confirmation"), (8, "running")])
def test_slow_rounds_keep_no_silent_holders_turn_alive_but_a_stalling_database_does(
    service, monkeypatch, duty_seconds, state
):
    monkeypatch.setattr(loop, "time", heartbeats.time)
    monkeypatch.setattr(loop.Loop, "_check_vitals", lambda _: None)
    for duty in ("_take_over", "_alert", "_claim", "_purge"):
        monkeypatch.setattr(loop.Loop, duty, lambda _: service.down(duty_seconds) or True)
    turn, worker = TurnFactory(), loop.Loop()
    claim()

    for _ in range(4):
        worker.step()
    worker.drain(0)

    assert fresh(turn).state == state
