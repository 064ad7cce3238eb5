"""Start an agent's process under its keeper, and make sure that both end."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from django.conf import settings

from raven_reliability.serving import cues, presence, vitals

COMMAND = [sys.executable, "-P", "-m", "raven_reliability.agents.python"]
# The agent may be a Django project itself, or run our commands.
NOT_INHERITED = ("DJANGO_SETTINGS_MODULE", vitals.FOLDER_VARIABLE, cues.VARIABLE)
IMPORT_SECONDS = 60.0


class Launch:
    """The worker's ends of three connections to an agent's process.

    `line` carries messages. Closing `gate` stops new calls. `tie` is the keeper's input: when it closes, the keeper
    kills everything.
    """

    def __init__(self, target: str, threads: int) -> None:
        """With no `threads`, the process only checks the target."""
        self.target, server, locks = target, settings.CONFIG.server, list(presence.held.values())
        with ExitStack() as theirs, ExitStack() as ours:
            self.line, line = socket.socketpair()
            self.gate, gate = socket.socketpair()
            for stack, end in ((ours, self.line), (ours, self.gate), (theirs, line), (theirs, gate)):
                stack.enter_context(end)
            orders = {
                "target": target,
                "folders": [str(settings.HOME), str(Path.cwd())],
                "log_settings": [server.log_level, server.log_format],
                "threads": threads,
                "line": line.fileno(),
                "gate": gate.fileno(),
                "locks": locks,
            }
            self.keeper = subprocess.Popen(
                [*COMMAND, json.dumps(orders)],
                env={key: value for key, value in os.environ.items() if key not in NOT_INHERITED},
                stdin=subprocess.PIPE,
                pass_fds=[line.fileno(), gate.fileno(), *locks],
                process_group=0,  # `serve` kills the worker's group, and the keeper must live to do its work then
            )
            ours.pop_all()
        assert self.keeper.stdin
        self.tie = self.keeper.stdin
        self.agent_pid: int | None = None

    def close(self) -> int:
        """Wait until the keeper has ended. Returns the status of the agent's process."""
        self.tie.close()
        if self.keeper.wait() < 0 and self.agent_pid:  # it was killed, and left the agent's children to us
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.agent_pid, signal.SIGKILL)
        self.line.close()
        self.gate.close()
        return self.keeper.returncode


def check(target: str) -> str | None:
    """Import the target in a process that ends at once. Returns what is wrong with it, or raises TimeoutError."""
    launch = Launch(target, threads=0)
    try:
        launch.line.settimeout(IMPORT_SECONDS)
        with launch.line.makefile("rb") as lines:
            for message in map(json.loads, lines):
                if message[0] == "loaded":
                    return message[1]  # type: ignore[no-any-return]
    finally:
        status = launch.close()
    return f"cannot be imported (its process ended with status {status}); try importing the module by hand"
