"""A server that cannot outlive the drill, and whose output is kept."""

import os
import subprocess
import threading
from pathlib import Path
from typing import Any

from raven_reliability.drill.waiting import TIME_LIMIT_SECONDS, CannotContinue

# Becomes the command, beside a guard that reads a pipe from the drill. However the drill dies, the guard signals it.
GUARD = 'exec 3<&0; (read -r _ <&3; kill -s "$0" 0) >/dev/null 2>&1 & exec "$@" </dev/null 3<&-'


class Guarded:
    def __init__(self, command: list[str], log: Path, last_signal: str, **options: Any) -> None:
        self.process = subprocess.Popen(
            ["/bin/sh", "-c", GUARD, last_signal, *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            **options,
        )
        self._scribe = threading.Thread(target=self._keep_log, args=[log], daemon=True)
        self._scribe.start()

    def end(self, number: int) -> None:
        """Signal it, and return once all that it started has followed. No cancellation can cut this short."""
        assert self.process.stdin
        self.process.send_signal(number)
        with self.process.stdin:
            self._scribe.join(TIME_LIMIT_SECONDS)
        self.process.wait()
        if self._scribe.is_alive():
            raise CannotContinue(f"Processes of session {self.process.pid} outlived their parent.")

    def _keep_log(self, path: Path) -> None:
        """Every descendant holds this pipe, so its end means that the last of them is gone."""
        assert self.process.stdout
        with self.process.stdout, path.open("ab", buffering=0) as log:
            while output := os.read(self.process.stdout.fileno(), 1 << 16):
                log.write(output)
