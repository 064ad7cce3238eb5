"""Run a command once, in a process group that outlives neither the run nor us."""

import asyncio
import codecs
import os
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial

from raven_reliability.client import Failure, Reply
from raven_reliability.client.drafts import SHOWN_LENGTH

MAX_OUTPUT_BYTES = 1024 * 1024  # the service's limit on a text
GRACE_SECONDS = 2
# Its input is a pipe that only we hold, so the read ends when we die, even by kill -9.
GUARD = ["/bin/sh", "-c", "trap '' HUP INT TERM; read _; kill -s KILL 0"]

Show = Callable[[str], object]


class Output(asyncio.SubprocessProtocol):
    """asyncio's own `Process.wait` also waits for the pipes, which a background child can hold for ever."""

    def __init__(self, show: Show | None) -> None:
        self.data = bytearray()
        self._show, self._draft, self._decoder = show, "", codecs.getincrementaldecoder("utf-8")("replace")
        self.exited, self.closed, self.over = asyncio.Event(), asyncio.Event(), asyncio.Event()

    @property
    def too_large(self) -> bool:
        return len(self.data) > MAX_OUTPUT_BYTES + 1  # a last newline is not part of the reply

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        assert isinstance(data, bytes)
        if not self.too_large:
            self.data += data
            if self._show:
                self._draft = self._draft[-SHOWN_LENGTH:] + self._decoder.decode(data)
                self._show(self._draft.rstrip())
        if self.too_large:
            self.over.set()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self.closed.set()

    def process_exited(self) -> None:
        self.exited.set()
        self.over.set()


async def run(
    command: Sequence[str], text: str, env: Mapping[str, str], show: Show | None, *, show_stderr: bool
) -> Reply | Failure:
    """`show` is called with the output so far."""
    with process_group() as group:
        try:
            process, output = await asyncio.get_running_loop().subprocess_exec(
                partial(Output, show),
                *command,
                env=env,
                process_group=group,
                stderr=None if show_stderr else subprocess.DEVNULL,
            )
        except OSError:
            return Failure("command_not_started")
        with closing(process):
            try:
                stdin = process.get_pipe_transport(0)
                assert isinstance(stdin, asyncio.WriteTransport)
                stdin.write(text.encode())
                stdin.write_eof()
                await output.over.wait()
            except asyncio.CancelledError:
                # A worker that was frozen hears of the exit and of its lost lease at once. The answer still counts.
                if process.get_returncode() != 0:
                    raise
            finally:
                await end_group(group, output.exited)
            await wait_briefly(output.closed)
            status = process.get_returncode() or 0
    if output.too_large:
        return Failure("answer_too_large")
    if status:
        return Failure(f"exit_{status}" if status > 0 else f"signal_{-status}")
    return Reply(output.data.decode(errors="replace").rstrip("\r\n"))


@contextmanager
def process_group() -> Iterator[int]:
    """The guard starts first and leads the group. So the command is never unguarded, and the id is never reused."""
    with subprocess.Popen(GUARD, stdin=subprocess.PIPE, env={}, process_group=0) as guard:
        try:
            yield guard.pid
        finally:
            _signal(guard.pid, signal.SIGKILL)


async def end_group(group: int, exited: asyncio.Event) -> None:
    if not exited.is_set():
        _signal(group, signal.SIGTERM)
        await wait_briefly(exited)
        _signal(group, signal.SIGKILL)
        await wait_briefly(exited)


def _signal(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for a group of zombies
        os.killpg(group, number)


async def wait_briefly(event: asyncio.Event) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), GRACE_SECONDS)
