"""Read server-sent events, whose long runs of base64 go to a spool."""

from collections.abc import Iterator

from outbox.base.content import MAX_REQUEST_BYTES
from outbox.base.http import Oversized
from turns.runners.spool import Cutter, Spool

MAX_EVENT_BYTES = 2 * MAX_REQUEST_BYTES  # or of a whole answer


class Events:
    """Cuts a body into (name, data) pairs."""

    def __init__(self, spool: Spool) -> None:
        self._cutter, self.began = Cutter(spool), False
        self.body = bytearray()  # kept until the first event, since it may be no stream at all
        self._line, self._name, self._data = bytearray(), b"", bytearray()

    def feed(self, chunk: bytes) -> Iterator[tuple[bytes, bytes]]:
        chunk = self._cutter.feed_bytes(chunk)
        if not self.began:
            self.body += chunk
        self._line += chunk
        if max(len(self.body), len(self._line) + len(self._data)) > MAX_EVENT_BYTES:
            raise Oversized
        if b"\n" not in chunk:
            return
        *lines, self._line = self._line.split(b"\n")
        for line in lines:
            field, _, value = line.rstrip(b"\r").partition(b":")
            if field == b"data":
                self.began = True
                self._data += value + b"\n"
            elif not line.strip():
                if data := bytes(self._data.strip()):
                    yield self._name, data
                self._name, self._data = b"", bytearray()
            elif field == b"event":
                self._name = bytes(value.strip())
            elif field == b"error":  # as llama.cpp once wrote it
                yield b"error", b'{"error": %b}' % bytes(value)
            elif self.began and field == b'{"error"':  # a server that forgot that it was streaming
                yield b"error", bytes(line)
