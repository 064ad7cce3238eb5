"""Listen until SIGTERM or a reload, then finish the requests that are under way."""

import asyncio
import signal
import socket
import time
from contextlib import suppress

from aiohttp import web

from outbox.db.outages import OUTAGE
from outbox.db.sql import use_for_hot_paths
from outbox.db.threads import run_job
from raven_reliability.serving import cues, vitals
from raven_reliability.serving.cues import Cue
from raven_reliability.web.connections import SMALL_BYTES, Connection, Connections
from raven_reliability.web.exchange import exchange
from raven_reliability.web.heartbeat import keep_beating
from raven_reliability.web.relay import Relay
from raven_reliability.web.threads import Threads
from raven_reliability.web.views import Views
from turns.recovery.heartbeats import OwnHeartbeat, Role

# Separate threads, so that slow pages cannot keep a worker from renewing its lease.
# With those of the heartbeat and of the long polls' watcher, they make 12 connections.
API_THREADS, PAGE_THREADS = 6, 4
BACKLOG = 4096
LOOK_EVERY_SECONDS = 0.1
SLOW_REQUEST_SECONDS = 2  # a reload waits no longer for a request, such as a download


async def serve(port: socket.socket, relay: Relay) -> None:
    threads = Threads("api", API_THREADS, use_for_hot_paths)
    run_job.set(threads.run)
    views, connections, heartbeat = Views(Threads("pages", PAGE_THREADS)), Connections(), OwnHeartbeat(Role.WEB)
    server = web.Server(lambda request: exchange(request, views))
    while cues.current() is Cue.WAIT:
        vitals.show_life()
        await asyncio.sleep(LOOK_EVERY_SECONDS / 5)

    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stopping.set)
    # Otherwise the kernel would buffer megabytes of each unread answer, which `Connections` cannot count.
    port.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, SMALL_BYTES)
    vitals.show_life()  # before it has a connection: `serve` kills a retired process that shows none
    listener = await loop.create_server(lambda: Connection(server, connections), sock=port, backlog=BACKLOG)
    relay.start_taking(lambda: Connection(server, connections))
    vitals.confirm(Cue.SERVE)

    async def retire_on_cue() -> None:
        while cues.current() is not Cue.RETIRE:
            await asyncio.sleep(LOOK_EVERY_SECONDS)
        loop.remove_reader(port)  # closing the listener would drop the connections that it has only just accepted
        relay.stop_taking()
        await _see_off(connections, relay)
        with suppress(*OUTAGE):
            await threads.run(heartbeat.stop)
        stopping.set()

    async with asyncio.TaskGroup() as group:
        jobs = (keep_beating(heartbeat, threads), connections.keep_closing_stalled(), retire_on_cue())
        duties = [group.create_task(job) for job in jobs]
        await stopping.wait()
        for duty in duties:
            duty.cancel()
    listener.close()
    relay.stop_taking()
    connections.end_long_polls()
    server.pre_shutdown()
    await server.shutdown()  # `serve` bounds the wait


async def _see_off(connections: Connections, relay: Relay) -> None:
    began = time.monotonic()
    while True:
        connections.retire(relay.pass_on)
        for _ in range(10):  # a connection that was just accepted needs a few rounds of the loop to be counted
            await asyncio.sleep(LOOK_EVERY_SECONDS / 20)
        if not connections or time.monotonic() - began > SLOW_REQUEST_SECONDS:
            vitals.confirm(Cue.RETIRE)
        if not connections:
            return
