"""The input and output of `chat`. In a terminal, what is unfinished is redrawn above the line being typed."""

import asyncio
import codecs
import os
import re
import signal
import sys
import termios
import threading
import tty
import unicodedata
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from rich.console import Console, ConsoleOptions
from rich.live import Live
from rich.text import Text

PROMPT = ("you> ", "bold")
ESCAPE_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|O.)?")  # as the arrow keys send
ERASERS = {"\x7f": r".\Z", "\x08": r".\Z", "\x17": r"\S*\s*\Z", "\x15": r".+"}  # Backspace, Ctrl-W and Ctrl-U
END_OF_INPUT = "\x04"


class Screen:
    """For a pipe, which gets only what is finished."""

    def __init__(self, console: Console) -> None:
        self.is_typed = sys.stdin.isatty()
        self._console = console
        self._lines: asyncio.Queue[str | None] = asyncio.Queue()

    def print(self, text: Text) -> None:
        self._console.print(text)

    def show(self, unfinished: Sequence[Text]) -> None:
        pass

    async def lines(self) -> AsyncIterator[str]:
        threading.Thread(target=self._read, args=[asyncio.get_running_loop()], daemon=True).start()
        while (line := await self._lines.get()) is not None:
            if line.strip():
                yield line

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        # A reader of its own, because a daemon thread blocked inside sys.stdin aborts the interpreter's exit.
        with open(sys.stdin.fileno(), errors="replace", closefd=False) as source:
            for line in source:
                loop.call_soon_threadsafe(self._lines.put_nowait, line.rstrip("\n"))
        loop.call_soon_threadsafe(self._lines.put_nowait, None)


class LiveScreen(Screen):
    """It echoes the keys itself, since a redraw would wipe what the terminal had echoed."""

    def __init__(self, console: Console) -> None:
        super().__init__(console)
        self._unfinished: Sequence[Text] = ()
        self._typed, self._takes_keys = "", self.is_typed
        self.live = Live(self, console=console, auto_refresh=False, transient=True, redirect_stdout=False)

    def show(self, unfinished: Sequence[Text]) -> None:
        self._unfinished = unfinished
        self.live.refresh()

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        """Only the end of it, since what has scrolled away cannot be redrawn."""
        typing = [Text.assemble(PROMPT, self._typed, (" ", "reverse"))] if self._takes_keys else []
        rows = [row for text in (*self._unfinished, *typing) for row in text.wrap(console, console.width)]
        yield from rows[-max(console.height - 1, 1) :]

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        if not self.is_typed:
            return super()._read(loop)
        chunks = iter(lambda: os.read(sys.stdin.fileno(), 65536), b"")
        with suppress(OSError):  # the terminal has hung up
            for keys in codecs.iterdecode(chunks, sys.stdin.encoding, "replace"):
                loop.call_soon_threadsafe(self._press, keys)
        loop.call_soon_threadsafe(self._lines.put_nowait, None)
        return None

    def _press(self, keys: str) -> None:
        for key in ESCAPE_SEQUENCE.sub("", keys):
            if not self._takes_keys:
                break
            if key in "\r\n":
                line, self._typed = self._typed, ""
                self.print(Text.assemble(PROMPT, line))
                self._lines.put_nowait(line)
            elif key == END_OF_INPUT and not self._typed:
                self._takes_keys = False
                self._lines.put_nowait(None)
            elif key in ERASERS:
                self._typed = re.sub(ERASERS[key], "", self._typed, count=1)
            elif key == "\t" or unicodedata.category(key) != "Cc":
                self._typed += key
        self.live.refresh()


@contextmanager
def open_screen() -> Iterator[Screen]:
    console = Console(soft_wrap=True)
    if not (sys.stdout.isatty() and console.is_interactive):
        yield Screen(console)
        return
    screen, loop = LiveScreen(console), asyncio.get_running_loop()
    with ExitStack() as stack:
        loop.add_signal_handler(signal.SIGTERM, signal.raise_signal, signal.SIGINT)  # so that all this is undone
        if screen.is_typed:
            stack.callback(termios.tcsetattr, sys.stdin, termios.TCSANOW, termios.tcgetattr(sys.stdin))
            tty.setcbreak(sys.stdin, termios.TCSANOW)
            loop.add_signal_handler(signal.SIGCONT, tty.setcbreak, sys.stdin, termios.TCSANOW)  # after Ctrl-Z
        stack.enter_context(screen.live)
        yield screen
