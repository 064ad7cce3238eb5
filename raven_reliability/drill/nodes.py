"""A scratch `serve`, with a home of its own, and the signals that reach its processes."""

import base64
import os
import secrets
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from raven_reliability import vitals
from raven_reliability.drill import agent
from raven_reliability.drill.evidence import EFFECTS, SAFE
from raven_reliability.drill.ports import HOST, free_port
from raven_reliability.drill.waiting import PATIENCE_SECONDS, Trouble, until

LEASE_SECONDS = 2
# Whatever could lead a node to the user's data, configuration or database.
NOT_INHERITED = ("RAVEN_RELIABILITY_", "DATABASE_URL", "DJANGO_")
# Becomes `serve`, beside a guard that reads a pipe from the drill. However the drill dies, `serve` is killed.
GUARDED = ["/bin/sh", "-c", 'exec 3<&0; (read -r _ <&3; kill -9 0) >/dev/null 2>&1 & exec "$@" </dev/null 3<&-', "sh"]

SERVER = """\
[server]
bind = "{bind}"
lease_seconds = {lease}
send_timeout_seconds = 2
drain_seconds = 1

[clients.drill]
token = "{token}"
channels = {channels}
"""
ROUTE = """
[agents.{name}]
kind = "python"
target = "{target}"
replay_safe = {safe}

[channels.{name}]
kind = "webhook"
agent = "{name}"
url = "{url}"
secret = "whsec_{secret}"
placeholder_after_seconds = 0.3
"""


class Node:
    def __init__(self, folder: Path, name: str, channel_url: str, token: str) -> None:
        self._home, bind = folder / name, f"{HOST}:{free_port()}"
        self.url = f"http://{bind}"
        self._home.mkdir()
        (self._home / "config.toml").write_text(_config(bind, channel_url, token))
        self._environment = {key: value for key, value in os.environ.items() if not key.startswith(NOT_INHERITED)}
        self._environment |= {
            "RAVEN_RELIABILITY_HOME": str(self._home),
            "TMPDIR": str(self._home),
            agent.FOLDER_VARIABLE: str(folder),
        }
        self._serve: subprocess.Popen[bytes] | None = None

    async def start(self) -> None:
        self._serve = serve = subprocess.Popen(
            [*GUARDED, sys.executable, "-P", "-m", "raven_reliability", "serve"],
            env=self._environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._scribe = threading.Thread(target=self._keep_log, args=[serve], daemon=True)
        self._scribe.start()
        await until(lambda: serve.poll() is not None or (self.pids("web") and self.pids("workers")), "serve to start")
        if serve.returncode is not None:
            raise Trouble(f"serve exited with status {serve.returncode} as it started; see serve.log.")

    async def terminate(self) -> None:
        serve = self._serve
        assert serve
        serve.terminate()
        await until(lambda: serve.poll() is not None, "serve to obey SIGTERM")
        self.kill()

    def kill(self) -> None:
        """kill -9 `serve`, and return once all that it started has followed. No cancellation can cut this short."""
        serve, self._serve = self._serve, None
        if serve and serve.stdin:
            serve.kill()
            serve.stdin.close()
            serve.wait()
            self._scribe.join(PATIENCE_SECONDS)
            if self._scribe.is_alive():
                raise Trouble(f"Processes of session {serve.pid} outlived their serve.")

    def pids(self, role: str) -> set[int]:
        """The processes that do the work of "web" or "workers"."""
        found = set()
        for folder in self._home.glob(f"raven-reliability-*/{role}"):
            for pid in vitals.read(folder):
                with suppress(ProcessLookupError, PermissionError):
                    if self._serve and os.getsid(pid) == self._serve.pid:  # a dead one's id may be someone else's
                        found.add(pid)
        return found

    async def signal(self, role: str, number: int) -> set[int]:
        await until(lambda: self.pids(role), f"the {role} to be up")
        pids = self.pids(role)
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        return pids

    def _keep_log(self, serve: subprocess.Popen[bytes]) -> None:
        """Every descendant holds this pipe, so its end means that the last of them is gone."""
        assert serve.stdout
        with serve.stdout, (self._home / "serve.log").open("ab", buffering=0) as log:
            log.writelines(serve.stdout)


def _config(bind: str, url: str, token: str) -> str:
    secret, target = base64.b64encode(secrets.token_bytes(24)).decode(), f"{agent.__name__}.answer"
    return SERVER.format(bind=bind, lease=LEASE_SECONDS, token=token, channels=[SAFE, EFFECTS]) + "".join(
        ROUTE.format(name=name, target=target, safe=str(name == SAFE).lower(), url=url, secret=secret)
        for name in (SAFE, EFFECTS)
    )
