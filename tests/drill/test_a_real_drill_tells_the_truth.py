"""Short drills, on the service as it is and on copies that are broken on purpose."""

import json
import signal
from pathlib import Path

import pytest

from raven_reliability.drill.command import main
from tests.harness.waiting import until

SHORT = ["--seed", "1", "--seconds", "1", "--turns", "20", "--fault", "kill-worker"]
ORDINARY_TROUBLE = ["--fault=channel-5xx", "--fault=database-away", "--fault=unruly-agent"]
DIE_WITH_THE_AGENT = "Interrupted.__init__ = lambda *_: __import__('os')._exit(1)"


def test_a_drill_passes_and_leaves_no_trace_in_the_users_home_or_elsewhere(user):
    status, out, err = user.runs(*SHORT, "--fault", "channel-hangs-up", "--faults", "3", "--json")

    result = json.loads(out)
    assert (status, result["passed"], result["kept"], result["acknowledged"]) == (0, True, None, 38)
    assert all(result[count] for count in ("interrupted", "run_again", "placeholders", "posted_again", "sent_again"))
    assert result["files"]
    assert ("kill-worker" in err, "\x1b" in err) == (True, False)
    assert {file.name: file.read_text() for file in user.home.iterdir()} == {"config.toml": "not TOML"}
    assert user.leftovers() == []


def test_the_drill_fails_when_dedupe_is_broken(user):
    user.breaks(
        "turns/intake/arrivals.py", "digest = lambda *parts, real=digest: real(*parts, __import__('uuid').uuid4().hex)"
    )

    status, out, _ = user.runs(*SHORT, "--json")

    result = json.loads(out)
    assert (status, result["passed"], result["trouble"]) == (1, False, None)
    assert "it became 2 turns" in result["findings"]["repeated"]["effects-held0"]
    assert user.leftovers() == [Path(result["kept"])]


def test_the_drill_fails_when_recovery_runs_side_effects_again(user):
    user.breaks("turns/recovery/verdicts.py", "inspect = lambda *_: Verdict.RUN_AGAIN")

    status, out, _ = user.runs(*SHORT)

    (kept,) = user.leftovers()
    assert (status, str(kept) in out, "its side effect happened 2 times" in out) == (1, True, True)
    assert json.loads((kept / "evidence.json").read_text())["ledger"].count("effects-held0") == 2


def test_the_drill_fails_when_a_replay_repeats_a_step(user):
    user.breaks("turns/runs/steps.py", "_pass = lambda batch, lease, *_: StepStatus(id=lease.id, done=False)")

    status, out, _ = user.runs(*SHORT, "--json")

    assert (status, json.loads(out)["findings"]["repeated"]["steps-held0"]) == (1, "its side effect happened 2 times")


def test_a_blip_an_outage_and_a_misbehaving_agent_cost_nothing(user):
    status, out, _ = user.runs("--seconds=0", "--turns=0", *ORDINARY_TROUBLE, "--json")

    result = json.loads(out)
    assert (status, result["acknowledged"], result["interrupted"]) == (0, 18, 1)
    assert all(result[count] for count in ("marked", "finished_in_outage", "bystanders"))
    assert user.leftovers() == []


def test_the_drill_fails_when_each_of_those_costs_an_answer(user):
    user.breaks(
        "outbox/sending/resending.py",
        "_wait_at_least = lambda batch, message, _: fail(batch, message, OUTCOME_UNKNOWN)",
    )
    user.breaks("turns/lifecycle/leases.py", "await_reports = lambda *_: None")
    user.breaks("raven_reliability/agents/python/pool.py", DIE_WITH_THE_AGENT)
    user.breaks("raven_reliability/drill/scenario.py", "STANDSTILL_SECONDS = 3")

    status, out, _ = user.runs("--seconds=0", "--turns=0", *ORDINARY_TROUBLE, "--json")

    lost = {(name.rstrip("012"), why) for name, why in json.loads(out)["findings"]["lost"].items()}
    assert status == 1
    assert lost >= {
        ("marked-held", "its sender heard no ending"),
        ("hurried-held", "it ended as failed (deadline)"),
        ("effects-held", "it was cut short by another agent"),
    }


def test_a_service_that_cannot_start_fails_the_drill_and_its_log_is_kept(user):
    user.breaks("raven_reliability/settings.py", "raise SystemExit('broken settings')")

    status, out, _ = user.runs(*SHORT)

    (kept,) = user.leftovers()
    assert (status, "serve exited with status 1" in out) == (1, True)
    assert "broken settings" in (kept / "node" / "serve.log").read_text()


def test_ctrl_c_leaves_nothing_not_even_a_frozen_worker(user):
    drill = user.freezes("freeze-worker")
    drill.send_signal(signal.SIGINT)

    assert "Traceback" not in drill.communicate(timeout=120)[1]
    assert (drill.returncode, user.leftovers()) == (130, [])


def test_no_process_outlives_a_drill_that_is_killed(user):
    user.freezes("freeze-worker").kill()
    until(lambda: not user.processes(), what="the scratch service to die")


@pytest.mark.parametrize(
    "option",
    [
        "--seconds=nan",
        "--seconds=-1",
        "--turns=-1",
        "--fault=flood",
        "--seed=x",
        "--nodes=0",
        "--faults=-1",
        "--fault=kill-database",
    ],
)
def test_a_bad_option_is_refused_by_name(option, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([option])
    assert option.partition("=")[0] in capsys.readouterr().err.splitlines()[-1]
