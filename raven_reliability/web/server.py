"""Listen until SIGTERM, then finish the requests that are under way."""

import asyncio
import signal
import socket

from aiohttp import web
from django.conf import settings

from outbox.db.sql import use_for_hot_paths
from outbox.db.threads import run_job
from raven_reliability.web.connections import SMALL_BYTES, Connection, Connections
from raven_reliability.web.exchange import exchange
from raven_reliability.web.heartbeat import keep_beating
from raven_reliability.web.threads import Threads
from raven_reliability.web.views import Views

# Separate threads, so that slow pages cannot keep a worker from renewing its lease.
API_THREADS, PAGE_THREADS = 8, 4
BACKLOG = 4096


async def serve() -> None:
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stopping.set)
    threads = Threads("api", API_THREADS, use_for_hot_paths)
    run_job.set(threads.run)
    views, connections = Views(Threads("pages", PAGE_THREADS)), Connections()
    server = web.Server(lambda request: exchange(request, views))
    listener = await loop.create_server(lambda: Connection(server, connections), sock=_bind(), backlog=BACKLOG)

    async with asyncio.TaskGroup() as group:
        duties = [group.create_task(keep_beating(threads)), group.create_task(connections.keep_closing_stalled())]
        await stopping.wait()
        for duty in duties:
            duty.cancel()
    listener.close()
    connections.end_long_polls()
    server.pre_shutdown()
    await server.shutdown()  # `serve` bounds the wait


def _bind() -> socket.socket:
    host, port = settings.CONFIG.server.host, settings.CONFIG.server.port
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
    # Otherwise the kernel would buffer megabytes of each unread answer, which `Connections` cannot count.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, SMALL_BYTES)
    return listener
