"""The real service, as processes that a test may kill."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPMessage
from pathlib import Path

import psutil
import psycopg

from tests.harness.waiting import free_port, until

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "raven_reliability"]
TOKEN = "token-of-the-test-client"


@dataclass
class Response:
    status: int
    headers: HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body)


class Service:
    """`config` is config.toml without its [server] table, whose keys are the keyword arguments."""

    def __init__(self, home, config, database_url=None, **server):
        self.home, self.database_url, self.port = Path(home), database_url, free_port()
        self.url, self.log_path = f"http://127.0.0.1:{self.port}", self.home / "serve.log"
        self.server = {"bind": f"127.0.0.1:{self.port}", "lease_seconds": 3, "send_timeout_seconds": 3} | server
        self.env = {key: value for key, value in os.environ.items() if not key.startswith(("DATABASE_URL", "DJANGO"))}
        self.env |= {"RAVEN_RELIABILITY_HOME": str(self.home), "PYTHONPATH": str(ROOT), "TMPDIR": str(self.home)}
        self.env |= {"DATABASE_URL": database_url} if database_url else {}
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)  # or every process of every start compiles Django anew
        self.process = self.copy_schema = None
        self.home.mkdir(parents=True, exist_ok=True)
        self.configure(config)

    def configure(self, config):
        server = "".join(f"{key} = {json.dumps(value)}\n" for key, value in self.server.items())
        (self.home / "config.toml").write_text(f"[server]\n{server}\n{config}")

    def launch(self, *arguments):
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                [*COMMAND, "serve", *arguments], env=self.env, stdout=log, stderr=log, start_new_session=True
            )
        return self

    def start(self, *arguments):
        """Launch `serve`, and wait until it says that it is running."""
        starts = self.log.count(" running.")
        if self.copy_schema and not self.process:
            self.copy_schema(self)
        self.launch(*arguments)
        until(lambda: self.log.count(" running.") > starts or self.process.poll() is not None, what="serve to start")
        assert self.process.poll() is None, self.log
        if "workers" not in arguments:
            until(lambda: self.answers("/healthz" if arguments else "/readyz"), what="the API")
        return self

    def processes(self):
        """`serve` and everything under it."""
        with suppress(psutil.NoSuchProcess):
            serve = psutil.Process(self.process.pid)
            return [serve, *serve.children(recursive=True)]
        return []

    def pids(self, role):
        """The processes that do the work of "web" or "workers"."""
        living = {process.pid for process in self.processes() if is_alive(process)}
        return sorted(living & {int(file.name) for file in self.home.glob(f"raven-reliability-*/{role}/*")})

    def kill(self):
        """kill -9, as a power cut would: nothing gets to react."""
        if self.process and self.process.poll() is None:
            processes = set()
            while found := set(self.processes()) - processes:  # one may fork between being listed and being stopped
                processes |= found
                _signal(found, signal.SIGSTOP)
            _signal(processes, signal.SIGKILL)
            self.process.wait()
            until(lambda: not any(map(is_alive, processes)), what="the processes to die")

    def restart(self, *arguments):
        self.kill()
        return self.start(*arguments)

    def stop(self):
        self.process.terminate()
        return self.process.wait(90)

    def command(self, *arguments, **options):
        options = {"env": self.env, "capture_output": True, "text": True, "timeout": 120} | options
        return subprocess.run([*COMMAND, *arguments], **options)

    @property
    def log(self):
        return self.log_path.read_text() if self.log_path.exists() else ""

    def request(self, method, path, body=None, headers=None):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read())

    def answers(self, path):
        with suppress(OSError, HTTPException):
            return self.request("GET", path).status == 200
        return False

    def api(self, method, path, body=None, token=TOKEN):
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        return self.request(method, f"/api/v1{path}", None if body is None else json.dumps(body), headers)

    def say(self, text="hello", channel="shop", conversation="c1", **fields):
        """Post a message, and return the id of its turn."""
        message = {"channel": channel, "conversation": conversation, "message_id": uuid.uuid4().hex, "text": text}
        response = self.api("POST", "/turns", message | fields)
        assert response.status in (200, 201), response.body
        return response.json()["id"]

    def turn(self, turn_id):
        return self.api("GET", f"/turns/{turn_id}").json()

    def wait_for(self, turn_id, state=None, delivery=None):
        def reached():
            status = self.turn(turn_id)
            return state in (None, status["state"]) and delivery in (None, status["delivery"]["state"]) and status

        return until(reached, what=f"turn {turn_id} to be {state} with its delivery {delivery}")

    def connect(self):
        if self.database_url:
            return psycopg.connect(self.database_url, autocommit=True)
        return sqlite3.connect(self.home / "db.sqlite3", timeout=30, isolation_level=None)

    def rows(self, sql):
        """Read the database directly, whether or not the service is up."""
        with closing(self.connect()) as database:
            return database.execute(sql).fetchall()


def _signal(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
