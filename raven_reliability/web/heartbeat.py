"""The heartbeat that tells the sweep that the API was there, for pull workers and adapters to renew their claims."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor

from django.db import connection

from outbox.base.errors import OUTAGE
from outbox.db import clock
from raven_reliability.serving import vitals
from raven_reliability.web.threads import Threads
from turns.recovery.heartbeats import Pulse, Role, beat_seconds

log = logging.getLogger("raven_reliability.web")


async def keep_beating(threads: Threads) -> None:
    """Each beat first goes a request's way: through the event loop, to one of the API's threads, to the database."""
    loop, pulse = asyncio.get_running_loop(), Pulse(Role.WEB)
    own_thread = ThreadPoolExecutor(1, "heartbeat")  # a pulse keeps its connection
    while True:
        vitals.show_life()
        try:
            await threads.run(clock.now)
            vitals.show_life()  # in an outage, either step can take half of the time that `serve` allows
            pulse.cut_off |= threads.cut_off
            threads.cut_off = False
            await loop.run_in_executor(own_thread, _beat, pulse)
        except Exception as error:
            if not isinstance(error, OUTAGE):
                log.exception("heartbeat.failed")
            pulse.cut_off = True
        await asyncio.sleep(beat_seconds())


def _beat(pulse: Pulse) -> None:
    try:
        pulse.beat()
    except Exception:
        connection.close()
        raise
