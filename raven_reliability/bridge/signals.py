"""SIGTERM and Ctrl-C drain the gateway. A second Ctrl-C leaves at once."""

import asyncio
import os
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

DRAINING = b"\nStopping once the work under way has finished. Press Ctrl-C again to leave at once.\n"


class Signals:
    def __init__(self) -> None:
        self._tools: list[asyncio.SubprocessTransport] = []
        self._was_interrupted = False

    def install(self, leave: Callable[[], None]) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, leave)
        # Not through the loop, which may be what is stuck.
        _handle(signal.SIGINT, lambda *_: self._interrupt(partial(loop.call_soon_threadsafe, leave)))
        if _has_a_terminal():
            _handle(signal.SIGHUP, lambda *_: self._exit(signal.SIGHUP))
            for name in ("subprocess_exec", "subprocess_shell"):
                setattr(loop, name, partial(self._start_apart, getattr(loop, name)))

    def interrupt_tools(self) -> None:
        """Those that outlasted the drain get the Ctrl-C that they were spared."""
        if self._was_interrupted:
            self._pass_on(signal.SIGINT)

    def _interrupt(self, leave: Callable[[], object]) -> None:
        if self._was_interrupted:
            self._exit(signal.SIGINT)  # which is as safe as any crash
        self._was_interrupted = True
        with suppress(OSError):
            os.write(2, DRAINING)
        with suppress(RuntimeError):  # the loop has closed
            leave()

    def _exit(self, number: int) -> None:
        self._pass_on(number)
        os._exit(128 + number)

    async def _start_apart(self, start: Callable[..., Awaitable[Any]], *arguments: Any, **options: Any) -> Any:
        """A terminal sends Ctrl-C to our whole process group, which would kill the tools that we are waiting for."""
        started = await start(*arguments, **options | {"start_new_session": True})
        self._tools = [*(tool for tool in self._tools if not tool.is_closing()), started[0]]
        return started

    def _pass_on(self, number: int) -> None:
        for tool in self._tools:
            if tool.get_returncode() is None:
                with suppress(OSError):
                    os.killpg(tool.get_pid(), number)


def _handle(number: int, handler: Callable[..., None]) -> None:
    if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
        signal.signal(number, handler)


def _has_a_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return False
    return True
