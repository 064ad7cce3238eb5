"""Start a process as a copy of `serve`. They then share the memory of Django and of all else that it has loaded."""

import gc
import os
import signal
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from raven_reliability import logs


class Fork:
    """Calls `main` in a new process of `group`. The caller must have no other thread, and no database connection."""

    def __init__(self, main: Callable[[], object], name: str, group: int, keep_open: Collection[int]) -> None:
        sys.stdout.flush()
        gc.freeze()  # or a collection would copy the shared pages
        self.pid, self._has_ended = os.fork(), False
        if not self.pid:
            _run(main, name, group, keep_open)
        with suppress(ProcessLookupError):
            os.setpgid(self.pid, group)  # whichever of us is first

    def has_ended(self, *, wait: bool = False) -> bool:
        self._has_ended = self._has_ended or os.waitpid(self.pid, 0 if wait else os.WNOHANG)[0] != 0
        return self._has_ended


def _run(main: Callable[[], object], name: str, group: int, keep_open: Collection[int]) -> NoReturn:
    """It never returns, so nothing of `serve` is cleaned up a second time."""
    try:
        os.setpgid(0, group)  # first, since the guard strikes once nobody holds its pipe
        _let_go_of_descriptors(keep_open)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGHUP, lambda *_: None)  # `pkill -f` finds us too, since we have the same command line
        with suppress(OSError):
            Path("/proc/self/comm").write_text(name)
        main()
        os._exit(0)
    except BaseException as error:
        logs.report_uncaught(error)
    finally:
        os._exit(1)


def _let_go_of_descriptors(but_for: Collection[int]) -> None:
    """Their numbers stay taken. An object that owned one may yet close it, and must not close something else."""
    nothing = os.open(os.devnull, os.O_RDONLY)
    for descriptor in set(map(int, os.listdir("/dev/fd"))) - {1, 2, nothing, *but_for}:
        os.dup2(nothing, descriptor, inheritable=descriptor == 0)
