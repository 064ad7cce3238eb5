"""The real hermes-agent, in a home of its own, thinking with a stand-in model."""

import json
import os
import subprocess
from contextlib import suppress
from pathlib import Path
from urllib.request import Request, urlopen

import psutil

from tests.harness.service import is_alive
from tests.harness.waiting import free_port, until

KEY = "key-of-the-test-hermes-0123456789abcdef"  # it refuses to start with a short one


def prepare(home, model, approval_seconds=60, **settings):
    """Write hermes's configuration, and return the environment in which any `hermes` command uses it."""
    home = Path(home)
    home.mkdir(parents=True, exist_ok=True)
    config = {
        "model": {
            "provider": "custom",
            "default": "tiny",
            "base_url": f"{model.url}/v1",
            "api_key": "none",
            "context_length": 200_000,
            "supports_vision": True,
        },
        "approvals": {"mode": "manual", "timeout": approval_seconds},
        # Each of these would reach for the internet.
        "security": {"tirith_enabled": False, "allow_lazy_installs": False},
        "model_catalog": {"enabled": False},
    }
    (home / "config.yaml").write_text(json.dumps(config | settings))  # JSON is YAML
    return {"PATH": os.environ["PATH"], "HOME": str(home), "HERMES_HOME": str(home), "LANG": "C.UTF-8"}


class Hermes:
    """`hermes gateway run`, with its API server on."""

    def __init__(self, home, model, **settings):
        self.home, self.port, self.process = Path(home), free_port(), None
        self.url, self.log_path = f"http://127.0.0.1:{self.port}", self.home / "gateway.log"
        self.env = prepare(home, model, **settings) | {
            "API_SERVER_ENABLED": "true",
            "API_SERVER_HOST": "127.0.0.1",
            "API_SERVER_PORT": str(self.port),
            "API_SERVER_KEY": KEY,
        }

    def config(self, name="assistant", extra=""):
        return f'[agents.{name}]\nkind = "hermes"\nurl = "{self.url}"\napi_key = "{KEY}"\n{extra}\n'

    def start(self):
        with self.log_path.open("ab") as log:
            command = [os.environ["HERMES_COMMAND"], "gateway", "run"]
            self.process = subprocess.Popen(
                command, env=self.env, cwd=self.home, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        until(lambda: self._is_ready() or self.process.poll() is not None, 180, "hermes to start")
        assert self.process.poll() is None, self.log_path.read_text()
        return self

    def kill(self):
        """kill -9, of it and of the commands that it is running."""
        if self.process and self.process.poll() is None:
            gateway = psutil.Process(self.process.pid)
            processes = [gateway, *gateway.children(recursive=True)]
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.process.wait()
            until(lambda: not any(map(is_alive, processes)), what="hermes to die")

    def status(self, run_id):
        request = Request(f"{self.url}/v1/runs/{run_id}", headers={"Authorization": f"Bearer {KEY}"})
        with urlopen(request, timeout=60) as response:
            return json.load(response)["status"]

    def _is_ready(self):
        with suppress(OSError), urlopen(f"{self.url}/health", timeout=5):
            return True
        return False
