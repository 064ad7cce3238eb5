"""Drills of several nodes on a PostgreSQL of their own."""

import json
import signal

import pytest

from raven_reliability.drill import postgres
from raven_reliability.drill.command import main
from raven_reliability.drill.faults import FAULTS_ACROSS_NODES
from raven_reliability.drill.judge import KINDS
from raven_reliability.errors import SetupError
from tests.harness.waiting import until

pytestmark = pytest.mark.postgresql

# No lock, and each node waits until both have planned their migration, so that the collision is certain.
MIGRATE_TOGETHER = """
from contextlib import nullcontext as startup_lock

def together(*arguments, migrate=MigrationExecutor.migrate, **options):
    Path(__file__).with_name(f"planned-{os.getpid()}").touch()
    until = time.monotonic() + 30
    while len(list(Path(__file__).parent.glob("planned-*"))) < 2 and time.monotonic() < until:
        time.sleep(0.02)
    return migrate(*arguments, **options)

MigrationExecutor.migrate = together
"""


def test_nothing_is_lost_repeated_reordered_or_stranded_under_any_fault(user):
    status, out, _ = user.runs("--nodes=2", "--seed=1", "--seconds=15", "--turns=100", "--json")

    result = json.loads(out)
    assert (status, [result[kind] for kind in KINDS]) == (0, [0] * len(KINDS))
    assert set(result["faults"]) == set(FAULTS_ACROSS_NODES)
    assert result["acknowledged"] == 100 + 6 * len(result["faults"])
    assert (result["started_together"], result["takeovers"] >= 2) == (2, True)
    assert all(result[count] for count in ("crash_recoveries", "cut_before_commit", "cut_after_commit"))
    assert {file.name: file.read_text() for file in user.home.iterdir()} == {"config.toml": "not TOML"}
    assert user.leftovers() == []


def test_the_drill_fails_when_nodes_migrate_without_taking_turns(user):
    user.breaks("raven_reliability/serving/startup.py", MIGRATE_TOGETHER)

    status, out, _ = user.runs("--nodes=2", "--seconds=0", "--turns=0", "--fault=kill-node")

    assert (status, "serve exited with status 1 as it started" in out, user.processes()) == (1, True, [])


def test_neither_a_frozen_node_nor_postgresql_outlives_a_drill_that_is_killed(user):
    user.freezes("freeze-node", "--nodes=2").send_signal(signal.SIGKILL)
    until(lambda: not user.processes(), what="the nodes and PostgreSQL to die")


def test_missing_server_programs_are_named_and_nothing_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr(postgres, "DEBIAN", tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    before = set(tmp_path.iterdir())

    with pytest.raises(SetupError, match="found no initdb and postgres"):
        main(["--nodes=2"])
    assert set(tmp_path.iterdir()) == before
