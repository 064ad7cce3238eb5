"""The web process. Only `serve` starts it."""

import asyncio
import socket
import sys

import django

from raven_reliability import logs

logs.catch_the_uncaught()
django.setup()

from raven_reliability.web.relay import Relay  # noqa: E402
from raven_reliability.web.server import serve  # noqa: E402 - it needs the models

port, *queue = (socket.socket(fileno=int(descriptor)) for descriptor in sys.argv[1:])
asyncio.run(serve(port, Relay(*queue)))
