"""A command in a real pseudo-terminal."""

import os
import re
import select
import subprocess
from contextlib import suppress

from tests.harness.waiting import until


class Terminal:
    def __init__(self, command, env):
        self._end, theirs = os.openpty()
        # It becomes the controlling terminal, so Ctrl-C is a signal and a password's prompt is ours.
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *command], env=env, stdin=theirs, stdout=theirs, stderr=theirs
        )
        os.close(theirs)
        self._bytes, self._read_to = b"", 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        print(self.shown)  # pytest shows it if the test failed
        os.close(self._end)

    @property
    def shown(self):
        with suppress(OSError):  # the command has ended
            while select.select([self._end], [], [], 0)[0]:
                self._bytes += os.read(self._end, 4096)
        return self._bytes.decode(errors="replace")

    def expect(self, pattern):
        found = until(lambda: re.compile(pattern).search(self.shown, self._read_to), what=pattern)
        self._read_to = found.end()
        return found[0]

    def type(self, keys):
        os.write(self._end, keys.encode())

    def answer(self, question, typed=""):
        self.expect(f"{question}[^\n]*[:\\]] $")
        self.type(f"{typed}\n")
