"""The installed command, in a terminal, for a user who has Raven and nothing of ours running."""

import fcntl
import os
import pty
import subprocess
import sys
import termios
import tomllib
from pathlib import Path

import psutil
import pytest

from tests.bridge.raven.rig import START_SECONDS, rig_in
from tests.harness.service import is_alive
from tests.harness.waiting import until

pytestmark = pytest.mark.raven

GATEWAY = Path(sys.executable).with_name("raven-reliability-gateway")
CTRL_C = b"\x03"


class User:
    def __init__(self, rig):
        self.rig, (self.keyboard, self.terminal) = rig, pty.openpty()
        rig.service.configure("")
        self.command = [GATEWAY, "--config", rig.folder / "config.json"]
        (rig.folder / "bin").mkdir()
        (rig.folder / "bin/raven").symlink_to(Path(os.environ["RAVEN_PYTHON"]).with_name("raven"))
        self.env = rig.env | {"PATH": f"{rig.folder / 'bin'}:{os.defpath}"}
        del self.env["PYTHONPATH"]

    def run(self, *options):
        return subprocess.run([*self.command, *options], env=self.env, capture_output=True, text=True)

    def start(self):
        rig, starts = self.rig, self.rig.starts
        with rig.log_path.open("ab") as log:
            options = {"stdin": self.terminal, "stdout": log, "stderr": log, "start_new_session": True}
            options["preexec_fn"] = lambda: fcntl.ioctl(0, termios.TIOCSCTTY)
            rig.process = subprocess.Popen(self.command, env=self.env, cwd=rig.folder, **options)
        until(lambda: rig.starts > starts or rig.process.poll() is not None, START_SECONDS, "the gateway")
        assert rig.process.poll() is None, rig.log

    def interrupt_during_a_tool(self, chat):
        """Returns the tool's process."""
        rig, drains = self.rig, self.rig.log.count("Ctrl-C again")
        rig.say(chat, ("exec", {"command": f"{rig.slow_effect(chat)[1]['command']}; echo done >> {chat}.effect"}))
        until(lambda: rig.effects(chat))
        (tool,) = [child for child in psutil.Process(rig.process.pid).children() if chat in str(child.cmdline())]
        os.write(self.keyboard, CTRL_C)
        until(lambda: rig.log.count("Ctrl-C again") > drains)
        return tool

    @property
    def service(self):
        return psutil.Process(int((self.rig.service.home / "service.pid").read_text()))


@pytest.fixture
def user(tmp_path):
    with rig_in(tmp_path, ["weixin"]) as rig:
        yield (user := User(rig))
        rig.kill()
        user.run("--stop-service")
        os.close(user.keyboard)
        os.close(user.terminal)
        print(rig.log[-5000:])


def test_print_config_names_each_enabled_channel_and_writes_nothing(user):
    user.rig.configure(["weixin", "telegram"])
    config = tomllib.loads(user.run("--print-config").stdout)
    assert set(config["channels"]) == set(config["clients"]["raven"]["channels"]) == {"raven-weixin", "raven-telegram"}
    assert os.listdir(user.rig.service.home) == ["config.toml"]


def test_a_wrong_key_of_ravens_is_named_without_its_value(user):
    (user.rig.folder / "config.json").write_text('{"gateway": {"port": "canary"}}')
    ended = user.run()
    assert ended.stderr.endswith("Raven refuses its configuration; correct gateway.port.\n")
    assert (ended.returncode, "canary" in ended.stderr) == (1, False)


def test_it_sets_up_answers_restarts_and_drains_on_ctrl_c(user):
    rig = user.rig
    user.start()
    service = user.service
    assert f"its log is {rig.service.home / 'service.log'}" in rig.log
    assert "ok    agents.raven: Raven's gateway is running" in rig.service.command("doctor").stdout

    rig.write("restart", "/restart")
    until(lambda: rig.starts == 2, START_SECONDS, "the gateway to come back")
    assert psutil.Process(rig.process.pid).environ().items() - user.env.items() <= {("LC_CTYPE", "C.UTF-8")}

    user.interrupt_during_a_tool("patient")
    rig.let_go("patient")
    assert rig.process.wait(90) == 0
    assert (rig.effects("patient"), rig.shown("patient")) == (2, ["done patient"])
    assert not os.listdir(rig.folder / "raven-reliability/raven")
    assert "FAIL  agents.raven: Raven's gateway is not running" in rig.service.command("doctor").stdout

    user.start()
    tool = user.interrupt_during_a_tool("hasty")
    os.write(user.keyboard, CTRL_C)
    assert rig.process.wait(60) == 130
    until(lambda: not is_alive(tool), 30, "the tool to end")
    assert (rig.effects("hasty"), user.service, is_alive(service)) == (1, service, True)

    assert user.run("--stop-service").returncode == 0
    until(lambda: not is_alive(service))
