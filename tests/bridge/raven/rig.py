"""A real Raven gateway and a real service, between stand-ins. Nothing in it leaves loopback."""

import json
import os
import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from raven_reliability.bridge.names import config_lines
from tests.bridge.raven.script import ScriptedModel
from tests.fakes.telegram import FakeTelegram
from tests.fakes.weixin import FakeWeixin
from tests.harness.postgres import scratch_database
from tests.harness.service import ROOT, TOKEN, Service
from tests.harness.waiting import free_port, until

OURS = [Path(__file__).with_name("launcher.py")]
STOCK = ["-c", "from raven.cli.commands import run; run()", "gateway"]
WATCHER = f'\n[clients.test]\ntoken = "{TOKEN}"\nchannels = {{channels}}\n'
START_SECONDS = 180


@contextmanager
def rig_in(folder, adapters=("weixin", "telegram"), postgres=None):
    """Neither the service nor the gateway is started."""
    with ExitStack() as stack:
        fakes = [stack.enter_context(fake()) for fake in (ScriptedModel, FakeWeixin, FakeTelegram)]
        rig = Rig(folder, adapters, postgres and stack.enter_context(scratch_database(postgres)), *fakes)
        stack.callback(rig.service.kill)
        stack.callback(rig.kill)
        yield rig


class Rig:
    def __init__(self, folder, adapters, database_url, model, weixin, telegram):
        self.folder, self.model, self.weixin, self.telegram = folder, model, weixin, telegram
        self.process, self.log_path, self.workspace = None, folder / "gateway.log", folder / "workspace"
        lines = config_lines("raven", dict.fromkeys(adapters, 4000))
        lines += WATCHER.format(channels=json.dumps([f"raven-{adapter}" for adapter in adapters]))
        self.service = Service(folder / "service", lines, database_url, lease_seconds=6, send_timeout_seconds=8)
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "PYTHONPATH": str(ROOT),
            "PYTHONUNBUFFERED": "1",
            "RAVEN_RELIABILITY_HOME": str(self.service.home),
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "RAVEN_TRACING": "0",
            "TELEGRAM_URL": f"{telegram.url}/bot",
        }
        self.configure(adapters)

    def configure(self, adapters):
        channels = {
            "weixin": {"token": "mock", "baseUrl": self.weixin.url, "cdnBaseUrl": self.weixin.url},
            "telegram": {"token": self.telegram.token},
        }
        config = {
            # For a model that LiteLLM does not know, Raven would look its price up on the internet.
            "agents": {"defaults": {"model": "gpt-4o-mini", "provider": "custom", "workspace": str(self.workspace)}},
            "providers": {"custom": {"apiKey": "mock", "apiBase": f"{self.model.url}/v1"}},
            "memory": {"backend": None},
            "plugins": {"disabled": ["everos-memory"]},
            "skillForge": {"enabled": False, "rewriteEnabled": False},
            "gateway": {"port": free_port(), "heartbeat": {"enabled": False}},
            "channels": {name: channels[name] | {"enabled": True} for name in adapters},
        }
        (self.folder / "config.json").write_text(json.dumps(config))

    def _command(self, program):
        return [os.environ["RAVEN_PYTHON"], *program, "--config", self.folder / "config.json"]

    def run(self, *arguments, **env):
        """For a launcher that is expected to end by itself."""
        options = {"cwd": self.folder, "capture_output": True, "text": True, "timeout": START_SECONDS}
        return subprocess.run([*self._command(OURS), *arguments], env=self.env | env, **options)

    def launch(self, program=OURS):
        self._starts = self.starts
        with self.log_path.open("ab") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "start_new_session": True}
            self.process = subprocess.Popen(self._command(program), env=self.env, cwd=self.folder, **options)

    def start(self, program=OURS):
        """The gateway, and beside it the service if that is needed and down."""
        self.launch(program)
        if program is OURS and not (self.service.process and self.service.process.poll() is None):
            self.service.start()
        until(lambda: self.starts > self._starts or self.process.poll() is not None, START_SECONDS, "the gateway")
        assert self.process.poll() is None, self.log

    def kill(self):
        if self.process and self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    @property
    def log(self):
        return self.log_path.read_text() if self.log_path.exists() else ""

    @property
    def starts(self):
        return self.log.count("Health: ")

    def say(self, chat, *steps, job=None):
        """Start a job, named after its chat unless told. A number is a Telegram chat, and a name a Weixin one."""
        self.model.jobs[job := str(job or chat)] = steps
        return self.write(chat, f"job:{job}")

    def write(self, chat, text, **fields):
        if isinstance(chat, str):
            return self.weixin.write(chat, text, **fields)
        if text.startswith("/"):
            fields["entities"] = [{"type": "bot_command", "offset": 0, "length": len(text)}]
        return self.telegram.write(chat, text, **{"from": {"id": chat, "is_bot": False, "first_name": "A"}}, **fields)

    def shown(self, chat):
        return list(self.weixin.shown[chat]) if isinstance(chat, str) else self.telegram.shown(chat)

    def hears(self, chat, count=1):
        until(lambda: len(self.shown(chat)) >= count, what=f"message {count} in chat {chat}")
        return self.shown(chat)

    def holds(self, job):
        until(lambda: self.model.holding[str(job)], what=f"the model to hold {job}")

    def effect(self, name):
        return ("exec", {"command": f"echo done >> {name}.effect"})

    def slow_effect(self, name):
        """It goes on until `let_go`."""
        wait = f"for i in $(seq 600); do [ -e {name}.go ] && break; sleep 0.1; done"
        return ("exec", {"command": f"echo done >> {name}.effect; {wait}"})

    def let_go(self, name):
        (self.workspace / f"{name}.go").touch()

    def history(self, chat, job="recall"):
        """What Raven tells its model of this chat, on being asked."""
        self.say(chat, job=(job := f"{job}_{chat}"))
        until(lambda: f"done {job}" in self.shown(chat))
        return str([one.get("content") for one in self.model.seen[job] if one["role"] != "system"])

    def effects(self, name):
        path = self.workspace / f"{name}.effect"
        return len(path.read_text().splitlines()) if path.exists() else 0

    def turns(self, chat):
        """The oldest first."""
        channel = "raven-weixin" if isinstance(chat, str) else "raven-telegram"
        turns = self.service.api("GET", f"/turns?channel={channel}&conversation={chat}").json()["items"]
        return sorted(turns, key=lambda turn: turn["accepted_at"])

    def settled(self, chat, delivery="delivered"):
        """The state and reason of each turn, once all their deliveries have ended so."""
        until(lambda: {turn["delivery"]["state"] for turn in self.turns(chat)} == {delivery}, what=f"{chat} to settle")
        return [(turn["state"], turn["reason"] or None) for turn in self.turns(chat)]
