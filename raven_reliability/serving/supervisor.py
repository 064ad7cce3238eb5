"""Keep a tree of processes running, and leave none of it behind."""

import logging
import os
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import NamedTuple

from outbox.base.backoff import Backoff
from raven_reliability.serving import cues, vitals
from raven_reliability.serving.cues import Cue
from raven_reliability.serving.forking import Fork

log = logging.getLogger("raven_reliability.serve")

# Above the longest that a healthy process waits for a locked or unreachable database.
STALL_SECONDS = 20
START_SECONDS = 60
BETWEEN_STARTS = Backoff(1, 5, jitter=0)
# Reads a pipe that only `serve` holds. However `serve` dies, the pipe closes and the guard kills its whole group.
GUARD = ["/bin/sh", "-c", 'trap "" TERM INT HUP PIPE; read -r _; rm -rf -- "$0" 2>/dev/null; kill -9 0']


class _Processes(NamedTuple):
    leader: Fork
    guard: subprocess.Popen[bytes]


class Child:
    """A function, called in a process group of its own."""

    def __init__(self, role: str, main: Callable[[], object], folder: Path, keep_open: tuple[int, ...] = ()) -> None:
        self.role, self.main, self.folder, self.keep_open = role, main, folder / role, keep_open
        self._processes: _Processes | None = None
        self._signs: dict[int, tuple[int, float]] = {}  # each process's last sign of life, and when we saw it change
        self._started_at = self._next_start_at = 0.0
        self._failed_starts = 0
        self._cue = Cue.WAIT
        self._cue_pipe: FileIO | None = None
        self.failure: str | None = None  # the latest

    @property
    def is_up(self) -> bool:
        return bool(self._signs)

    @property
    def is_over(self) -> bool:
        return self._cue is Cue.RETIRE and not self._processes

    def give(self, cue: Cue) -> None:
        self._cue = cue
        if self._cue_pipe and cue is Cue.SERVE:
            with suppress(BrokenPipeError):
                self._cue_pipe.write(b".")
        elif self._cue_pipe and cue is Cue.RETIRE:
            self._cue_pipe.close()

    def has_obeyed(self) -> bool:
        confirmed = {vitals.confirmed(self.folder, pid) for pid in self._living()} if self._processes else set()
        return self.is_over or confirmed == {self._cue}

    def tend(self) -> None:
        """Start it, or restart it if it has died or stalled. One that is retiring is only ever ended."""
        if not self._processes:
            if self._cue is not Cue.RETIRE and time.monotonic() >= self._next_start_at:
                self._start()
        elif self._cue is Cue.RETIRE:
            if (reason := self._reason_to_restart()) == "stalled":
                log.warning("serve.killing_retired", extra={"fields": {"process": self.role, "cause": reason}})
            if reason or not self._living():
                self.kill()
        elif reason := self._reason_to_restart():
            log.warning("serve.restarting", extra={"fields": {"process": self.role, "cause": reason}})
            self.failure = reason
            self._failed_starts = 0 if self.is_up else self._failed_starts + 1
            wait = BETWEEN_STARTS.after_tries(self._failed_starts) if self._failed_starts else 0
            self._next_start_at = time.monotonic() + wait
            self.kill()

    def reset_stall_timers(self) -> None:
        """`serve` itself was stopped, perhaps with the whole machine, so a silent child may be healthy."""
        self._started_at = time.monotonic()
        self._signs = {pid: (sign, self._started_at) for pid, (sign, _) in self._signs.items()}

    def terminate(self) -> None:
        # Not the whole group, which may hold the subprocesses of runs that are about to be drained.
        for pid in [self._processes.leader.pid, *self._living()] if self._processes else ():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)

    def await_exit(self, until: float) -> None:
        """Wait for the processes to exit, then kill whatever remains."""
        while self._processes and self._living() and time.monotonic() < until:
            self._processes.leader.has_ended()  # or it would count as living
            time.sleep(0.05)
        self.kill()

    def kill(self) -> None:
        if self._processes:
            leader, guard = self._processes
            with suppress(ProcessLookupError):
                os.killpg(guard.pid, signal.SIGKILL)
            leader.has_ended(wait=True)
            guard.communicate()
        if self._cue_pipe:
            self._cue_pipe.close()
        self._processes, self._signs, self._cue_pipe = None, {}, None
        for file in self.folder.glob("*"):
            file.unlink(missing_ok=True)

    def _start(self) -> None:
        try:
            for folder in (self.folder.parent, self.folder):  # a cleaner of temporary files may have been here
                folder.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:  # a full disk must not take the other half of the service down too
            log.warning("serve.cannot_start", extra={"fields": {"process": self.role, "cause": error.strerror}})
            self.failure, self._next_start_at = error.strerror, time.monotonic() + BETWEEN_STARTS.longest
            return
        theirs, ours = os.pipe()
        self._cue_pipe = FileIO(ours, "w")
        self.give(self._cue)

        def main() -> None:
            os.environ.update({vitals.FOLDER_VARIABLE: str(self.folder), cues.VARIABLE: str(theirs)})
            self.main()

        # The guard comes first and leads the group, so there is no moment at which the process is unguarded.
        guard = subprocess.Popen([*GUARD, self.folder.parent], stdin=subprocess.PIPE, process_group=0)
        leader = Fork(main, f"raven-{self.role}", guard.pid, [theirs, *self.keep_open])
        os.close(theirs)
        self._processes, self._started_at = _Processes(leader, guard), time.monotonic()

    def _living(self) -> dict[int, int]:
        assert self._processes
        living = {}
        for pid, sign in vitals.read(self.folder).items():
            with suppress(ProcessLookupError):
                if os.getpgid(pid) == self._processes.guard.pid:  # a dead one's id may be someone else's by now
                    living[pid] = sign
                    continue
            (self.folder / str(pid)).unlink(missing_ok=True)
        return living

    def _reason_to_restart(self) -> str | None:
        assert self._processes
        if self._processes.leader.has_ended() or self._processes.guard.poll() is not None:
            return "exited"
        now = time.monotonic()
        living = self._living()
        if living:
            self._signs = {
                pid: self._signs[pid] if self._signs.get(pid, (0,))[0] == sign else (sign, now)
                for pid, sign in living.items()
            }
        if not self._signs:
            return "never_started" if now - self._started_at > START_SECONDS else None
        return "stalled" if now - min(seen_at for _, seen_at in self._signs.values()) > STALL_SECONDS else None
