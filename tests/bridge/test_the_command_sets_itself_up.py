"""All that `raven-reliability-gateway` does before Raven runs. None of it needs a real Raven."""

import os
import subprocess
import sys
import time
import tomllib
import venv
from contextlib import suppress

import psutil
import pytest

from raven_reliability.bridge import configuring, interpreter, locks, service
from raven_reliability.bridge.names import DEADLINE_SECONDS, config_lines
from raven_reliability.config import home
from raven_reliability.errors import SetupError
from tests.harness.service import is_alive
from tests.harness.waiting import free_port, until

WEIXIN, BOTH = {"weixin": 4000}, {"weixin": 4000, "telegram": 4000}
OLDER = """\
# Mine.
[agents.raven]
kind = "pull"   # the gateway

# About Weixin.
[channels.raven-weixin]
kind = "pull"
agent = "raven"
max_length = 900
while_busy = "queue"

[clients.spare]
token = "another-token"
agents = ["raven"]

[clients.bird]
token = "a-token-of-my-own"
channels = ["raven-weixin"]  # so far
agents = ["raven"]"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The data directory, which does not exist yet."""
    for name in ("RAVEN_RELIABILITY_URL", "RAVEN_RELIABILITY_TOKEN", "DATABASE_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("RAVEN_RELIABILITY_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(service, "UNIT_FOLDERS", service.UNIT_FOLDERS[:1])
    monkeypatch.setattr(home, "FIRST_CONFIG", home.FIRST_CONFIG.replace("8420", str(free_port())))
    yield tmp_path / "data"
    with suppress(SetupError):
        service.stop()


def written(folder):
    return tomllib.loads((folder / "config.toml").read_text())


def test_an_older_set_up_gets_what_it_lacks_and_keeps_what_was_written():
    text, added = configuring.completed(OLDER, "raven", BOTH)

    assert added == ["agents.raven.deadline_seconds", "[channels.raven-telegram]", "clients.bird.channels"]
    expected = OLDER.replace("gateway\n", f"gateway\ndeadline_seconds = {DEADLINE_SECONDS}\n")
    assert text.startswith(expected.replace('["raven-weixin"]', '["raven-weixin", "raven-telegram"]'))
    assert tomllib.loads(text)["channels"]["raven-telegram"]["while_busy"] == "steer"
    assert configuring.completed(text, "raven", BOTH) == (text, [])


@pytest.mark.parametrize("agent", ["raven", "my.raven"])
@pytest.mark.parametrize(
    "text",
    [
        "",
        home.FIRST_CONFIG.format(token="a-token"),
        OLDER.replace("\n", "\r\n"),
        'agents = { raven = { kind = "pull" } }\nchannels = {}',
        'agents.raven.kind = "pull"\n[server]\nworkers = 1',
        '[agents]\nraven.kind = "pull"\nother = { kind = "echo" }',
        '[agents.one]\nkind = "echo"\n[server]\n[agents.raven]\nkind = "pull"\n[notices]\n[agents.two]\nkind = "echo"',
    ],
    ids=["empty", "first", "CRLF", "inline", "dotted", "dotted in a table", "scattered"],
)
def test_any_style_of_toml_is_completed(text, agent, configure):
    completed, _ = configuring.completed(text, agent, BOTH)

    config = configure(completed)
    assert config.agents[agent].deadline_seconds == DEADLINE_SECONDS
    assert any(set(client.channels) == {f"{agent}-weixin", f"{agent}-telegram"} for client in config.clients.values())
    assert configuring.completed(completed, agent, BOTH)[1] == []


def test_another_agents_name_is_not_taken_over(folder):
    with pytest.raises(SetupError, match=r"\[agents.assistant\].*--agent"):
        service.prepare("assistant", WEIXIN, may_start=False)
    assert list(written(folder)["channels"]) == ["local"]


def test_a_linked_file_stays_linked_and_a_read_only_one_unchanged(folder, tmp_path, capsys):
    folder.mkdir()
    (real := tmp_path / "mine.toml").write_text(OLDER)
    (folder / "config.toml").symlink_to(real)
    real.chmod(0o440)
    service.prepare("raven", WEIXIN, may_start=False)
    assert (real.read_text(), os.listdir(folder)) == (OLDER, ["config.toml"])
    assert "It lacks agents.raven.deadline_seconds" in capsys.readouterr().err

    real.chmod(0o640)
    service.prepare("raven", WEIXIN, may_start=False)
    assert ("deadline_seconds" in real.read_text(), real.stat().st_mode & 0o777) == (True, 0o640)


@pytest.mark.parametrize(("name", "value"), [("URL", "http://127.0.0.1:1"), ("TOKEN", "a-token-from-elsewhere")])
def test_a_service_elsewhere_gets_no_local_writes(folder, monkeypatch, name, value):
    monkeypatch.setenv(f"RAVEN_RELIABILITY_{name}", value)
    service.prepare("raven", WEIXIN, may_start=True)
    assert not folder.exists()


def test_a_service_that_systemd_runs_is_waited_for(folder, tmp_path, capsys):
    (folder / "workers").mkdir(parents=True)
    (folder / "db.sqlite3").touch()
    (units := tmp_path / ".config/systemd/user/default.target.wants").mkdir(parents=True)
    (units / "relay.service").write_text("[Service]\nExecStart=%h/.local/bin/raven-reliability serve\n")
    service.prepare("raven", WEIXIN, may_start=True)
    assert "systemd runs it as relay.service" in capsys.readouterr().err
    assert not (folder / service.PID).exists()


@pytest.mark.parametrize("left_behind", [False, True])
def test_a_service_on_postgresql_is_not_started_on_sqlite(folder, capsys, left_behind):
    (folder / "workers").mkdir(parents=True)
    if left_behind:
        (folder / "db.sqlite3").touch()
        os.utime(folder / "db.sqlite3", (0, time.time() - 3600))
    service.prepare("raven", WEIXIN, may_start=True)
    assert "DATABASE_URL is not set" in capsys.readouterr().err
    assert not (folder / service.PID).exists()


@pytest.mark.slow
def test_a_service_that_cannot_start_says_why(folder):
    folder.mkdir()
    (folder / "config.toml").write_text("[server]\nworkres = 1")
    with pytest.raises(SetupError, match=r"(?s)did not start.*did you mean workers"):
        service.prepare("raven", WEIXIN, may_start=True)


@pytest.mark.slow
def test_the_service_is_started_once_reloaded_when_owed_and_restarted_after_an_install(folder, monkeypatch):
    def prepare(adapters):
        service.prepare("raven", adapters, may_start=True)
        return psutil.Process(int((folder / service.PID).read_text()))

    def reloads():
        return (folder / service.LOG).read_text().count("Reloaded.")

    first = prepare(WEIXIN)
    assert first not in psutil.Process().children(recursive=True)
    assert os.getsid(first.pid) != os.getsid(0)
    assert (prepare(WEIXIN), reloads()) == (first, 0)

    with monkeypatch.context() as patch:
        patch.setattr(service, "_reload", lambda _: sys.exit())
        with pytest.raises(SystemExit):
            prepare(BOTH)
    assert (prepare(BOTH), prepare(BOTH), reloads()) == (first, first, 1)

    os.utime(folder / service.PID, (0, 0))
    second = prepare(BOTH)
    assert not is_alive(first)
    service.stop()
    until(lambda: not is_alive(second))
    assert not locks.is_held(folder / service.PID)


@pytest.fixture
def raven(tmp_path, monkeypatch):
    """An environment as uv and pipx make one, with its command linked onto PATH. Its Raven must not be imported."""
    venv.create(environment := tmp_path / "my tools/raven", symlinks=True)
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "raven.py").write_text("raise SystemExit('imported')")
    (packages / "raven-0.2.6.dist-info").mkdir()
    (packages / "raven-0.2.6.dist-info/METADATA").write_text("Name: raven\nVersion: 0.2.6\n")
    (script := environment / "bin/raven").write_text("#!/bin/sh\n'''exec' python \"$0\"\n' '''\n")
    script.chmod(0o755)
    (tmp_path / ".local/bin").mkdir(parents=True)
    (tmp_path / ".local/bin/raven").symlink_to(script)
    monkeypatch.setenv("PATH", str(tmp_path / ".local/bin"))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    return environment / "bin/python"


def test_ravens_interpreter_is_found_or_asked_for(raven, folder, tmp_path, monkeypatch):
    assert interpreter.find(None) == str(raven)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert interpreter.find(None) == str(raven)

    (script := tmp_path / "raven").write_text(f"#!{sys.executable} -E\n")
    script.chmod(0o755)
    assert (interpreter.find(None), interpreter.find(str(raven))) == (sys.executable, str(raven))

    script.write_text("#!/bin/sh\n")
    for named in (None, "nowhere"):
        with pytest.raises(SetupError, match="--python"):
            interpreter.find(named)


def test_another_raven_is_refused_unimported_and_before_anything_is_written(raven, folder):
    ended = subprocess.run([sys.executable, "-m", "raven_reliability.bridge.command"], capture_output=True, text=True)
    assert ended.returncode == 1
    assert "has Raven 0.2.6, and this gateway works only with 0.1.9" in ended.stderr
    assert "work --agent raven --acp -- raven acp" in ended.stderr
    assert not folder.exists()


def test_an_interpreter_without_raven_is_named():
    with pytest.raises(SetupError, match=r"has no Raven.*--python"):
        interpreter.enabled_adapters(sys.executable, [])


def test_ravens_interpreter_gets_our_code_and_none_of_our_libraries(raven):
    code = """
import importlib.util, runpy, sys
path = list(sys.path)
runpy.run_path(sys.argv[1])["load_our_packages"]()
names = ["raven_reliability.bridge", "outbox.base", "turns", "django"]
print(sys.path == path, *filter(importlib.util.find_spec, names))
"""
    said = subprocess.check_output([raven, "-P", "-c", code, interpreter.command("")[-1]], text=True)
    assert said.split() == ["True", "raven_reliability.bridge", "outbox.base"]


def test_the_printed_lines_leave_nothing_to_add():
    assert configuring.completed(config_lines("raven", BOTH), "raven", BOTH)[1] == []
