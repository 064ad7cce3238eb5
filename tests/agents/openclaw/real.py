"""Real OpenClaw's gateway, as a process that a test may kill."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import psutil

from tests.harness.service import is_alive
from tests.harness.waiting import free_port, until

TOKEN = "token-of-the-test-gateway"
START_SECONDS = 300


class RealGateway:
    """Its agent has to ask before any command that has not been allowed."""

    def __init__(self, home, model_url):
        self.home, self.port, self.process = Path(home), free_port(), None
        self.url, self.workspace = f"ws://127.0.0.1:{self.port}", self.home / "workspace"
        self.workspace.mkdir(parents=True, exist_ok=True)
        self.env = {key: os.environ[key] for key in ("PATH", "LANG") if key in os.environ} | {
            "HOME": str(self.home),
            "TMPDIR": str(self.home),
            "OPENCLAW_STATE_DIR": str(self.home),
            "OPENCLAW_NO_AUTO_UPDATE": "1",
            "OPENCLAW_DISABLE_BONJOUR": "1",
        }
        models = [{"id": "stand-in", "name": "stand-in", "input": ["text", "image"], "contextWindow": 200_000}]
        provider = {"baseUrl": model_url, "apiKey": "none", "api": "openai-completions", "models": models}
        defaults = {"model": {"primary": "test/stand-in"}, "workspace": str(self.workspace), "skipBootstrap": True}
        config = {
            "gateway": {"mode": "local", "port": self.port, "bind": "loopback"}
            | {"auth": {"mode": "token", "token": TOKEN}, "controlUi": {"enabled": False}},
            "models": {"providers": {"test": provider}, "catalogRefresh": {"enabled": False}},
            "agents": {"defaults": defaults | {"heartbeat": {"every": "0m"}}},
            "tools": {"exec": {"host": "gateway", "security": "allowlist", "ask": "on-miss"}},
            "plugins": {"enabled": False},
            "update": {"checkOnStart": False},
            "telemetry": {"enabled": False},
            "logging": {"file": str(self.home / "openclaw.log")},
        }
        (self.home / "openclaw.json").write_text(json.dumps(config))

    def allow(self, program):
        command = [os.environ["OPENCLAW_COMMAND"], "approvals", "allowlist", "add", "--agent", "main", str(program)]
        subprocess.run(command, env=self.env, check=True, timeout=START_SECONDS)

    def start(self):
        with (self.home / "gateway.log").open("ab") as log:
            command = [os.environ["OPENCLAW_COMMAND"], "gateway", "run"]
            self.process = subprocess.Popen(command, env=self.env, stdout=log, stderr=log, start_new_session=True)
        until(lambda: self.process.poll() is not None or self._ready(), START_SECONDS, "OpenClaw to start")
        assert self.process.poll() is None, (self.home / "gateway.log").read_text()
        return self

    def kill(self):
        """kill -9, with the commands that it runs."""
        if self.process and self.process.poll() is None:
            gateway = psutil.Process(self.process.pid)
            processes = [gateway, *gateway.children(recursive=True)]
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(signal.SIGKILL)
            self.process.wait()
            until(lambda: not any(map(is_alive, processes)), what="OpenClaw to die")

    def _ready(self):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=30)
        try:
            connection.request("GET", "/readyz")
            return connection.getresponse().status == 200
        except (OSError, HTTPException):
            return False
        finally:
            connection.close()
