"""A service manager may signal every process at once. The agent's must survive while its worker drains."""

import os
import signal
import threading
from typing import Any

DEFAULTS: dict[int, Any] = {signal.SIGTERM: signal.SIG_DFL, signal.SIGINT: signal.default_int_handler}

_forking = threading.local()


def outlast_shutdown() -> None:
    """Its children get the defaults back: exec resets a handler, though not SIG_IGN, and a fork is mended here."""
    for number in DEFAULTS:
        signal.signal(number, _carry_on)
    os.register_at_fork(before=_block, after_in_parent=_unblock, after_in_child=_restore_defaults)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])


def _carry_on(*_: object) -> None:
    pass


def _block() -> None:
    """A `terminate()` right after the fork must wait until the child can die of it."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, DEFAULTS)


def _unblock() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _restore_defaults() -> None:
    for number, default in DEFAULTS.items():
        if signal.getsignal(number) is _carry_on:
            signal.signal(number, default)
    _unblock()
