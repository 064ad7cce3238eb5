"""Loopback ports to come back to after a restart."""

import random
import socket
from contextlib import suppress

from raven_reliability.drill.waiting import CannotContinue

HOST = "127.0.0.1"
# Below those that the kernel gives to outgoing connections, one of which could take a port while its server is down.
PORTS = range(10_000, 20_000)
_given: set[int] = set()  # their servers may not be listening yet


def free_port() -> int:
    for port in random.sample(PORTS, 100):  # unseeded: two drills with one seed may run at once
        with suppress(OSError), socket.create_server((HOST, port)):
            if port not in _given:
                _given.add(port)
                return port
    raise CannotContinue(f"Found no free port on {HOST}.")
