"""The web process's heartbeat. It tells the sweep whether pull workers and adapters could have renewed their claims."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from django.db import connection

from outbox.db import clock
from outbox.db.outages import OUTAGE, Locked
from outbox.db.transitions import serving_many
from raven_reliability.serving import vitals
from raven_reliability.serving.strangers import StrangerCounts
from raven_reliability.web.threads import Threads
from turns.recovery.heartbeats import OwnHeartbeat, beat_seconds

log = logging.getLogger("raven_reliability.web")


async def keep_beating(heartbeat: OwnHeartbeat, threads: Threads) -> None:
    """Before each beat, check the path that a request takes: the event loop, an API thread and the database."""
    loop = asyncio.get_running_loop()
    own_thread = ThreadPoolExecutor(1, "heartbeat")  # a heartbeat keeps its connection
    strangers = StrangerCounts()
    while True:
        vitals.show_life()
        try:
            await threads.run(clock.now)
            vitals.show_life()  # in an outage, either step can take half of the time that `serve` allows
            heartbeat.cut_off |= threads.cut_off
            threads.cut_off = False
            await loop.run_in_executor(own_thread, _beat, heartbeat, strangers)
        except Exception as error:
            if not isinstance(error, OUTAGE):
                log.exception("heartbeat.failed")
            heartbeat.cut_off = True
        await asyncio.sleep(beat_seconds())


def _beat(heartbeat: OwnHeartbeat, strangers: StrangerCounts) -> None:
    try:
        heartbeat.beat()
        with suppress(Locked), serving_many():
            strangers.store()
    except Exception:
        connection.close()
        raise
