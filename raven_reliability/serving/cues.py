"""How `serve` tells a process what to do: by the state of a pipe, which nobody reads.

Unlike a signal, that also reaches a worker which django-q2 forks later. Unlike a file, it needs no room on a disk.
"""

import os
import select
from enum import StrEnum

VARIABLE = "RAVEN_RELIABILITY_CUE"


class Cue(StrEnum):
    WAIT = "wait"  # the pipe is empty: get ready, and touch no work
    SERVE = "serve"  # it holds a byte
    RETIRE = "retire"  # it is closed: take nothing new, and exit when the rest is done


def current() -> Cue:
    poller = select.poll()
    poller.register(int(os.environ[VARIABLE]), select.POLLIN)
    for _, events in poller.poll(0):
        return Cue.RETIRE if events & select.POLLHUP else Cue.SERVE
    return Cue.WAIT
