import socket
import time
from contextlib import suppress
from itertools import count
from os import getpid

PATIENCE_SECONDS = 60  # only a failing test waits this long
_ports = count(getpid() * 97)


def until(condition, seconds=PATIENCE_SECONDS, what=None, every=0.02):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or condition}"
        time.sleep(every)
    return value


def free_port():
    """A port to come back to after a restart. It is below the range that the kernel hands to outgoing connections."""
    for _ in range(1000):
        port = 20000 + next(_ports) % 12000
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            # An abstract socket, held for the life of this process, keeps parallel test processes off the port.
            claim = socket.socket(socket.AF_UNIX)
            claim.bind(f"\0raven-reliability-test-port-{port}")
            claim.detach()
            return port
    raise AssertionError("no free port")
