"""The parent of an agent's process. When that process or the worker ends, it kills all that the agent started.

It runs none of the agent's code, so nothing there can hold it up. Its input is a pipe that only the worker holds.
"""

import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
# A process that outlasts this belongs to another user, or is stuck in the kernel and will run no more code.
PATIENCE_SECONDS = 5


def fork_agent(agents_own: list[int], keepers_own: list[int]) -> None:
    """Returns only in the agent's process, with every signal blocked. Its standard input is empty."""
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    _prctl(PR_SET_CHILD_SUBREAPER, 1)  # orphans become our children, even those in a session of their own
    if agent := os.fork():
        for descriptor in agents_own:
            os.close(descriptor)
        _keep(agent)
    os.setpgid(0, 0)
    _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    for descriptor in keepers_own:
        os.close(descriptor)


def _keep(agent: int) -> NoReturn:
    """Exit with the agent's status, in a shell's terms, once nothing of it is left."""
    over, code = threading.Event(), -signal.SIGKILL.value

    def await_worker() -> None:
        os.read(0, 1)
        over.set()

    def reap_all() -> None:
        nonlocal code
        with suppress(ChildProcessError):
            while True:
                pid, status = os.wait()
                if pid == agent:
                    code = os.waitstatus_to_exitcode(status)
                    over.set()

    reaper = threading.Thread(target=reap_all)
    reaper.start()
    threading.Thread(target=await_worker).start()
    over.wait()
    _kill(-agent)
    until = time.monotonic() + PATIENCE_SECONDS
    while reaper.is_alive() and time.monotonic() < until:
        for pid in _children():
            _kill(pid)
        reaper.join(0.01)
    os._exit(code if code >= 0 else 128 - code)


def _kill(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, signal.SIGKILL)


def _children() -> Iterator[int]:
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            _state, parent, *_ = (folder / "stat").read_bytes().rpartition(b")")[2].split()
            if int(parent) == os.getpid():
                yield int(folder.name)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value))
