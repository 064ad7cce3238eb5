"""The web process. Only `serve` starts it."""

import asyncio

import django

from raven_reliability import logs

logs.catch_the_uncaught()
django.setup()

from raven_reliability.web.server import serve  # noqa: E402 - it needs the models

asyncio.run(serve())
