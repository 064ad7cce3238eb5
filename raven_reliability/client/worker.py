"""A pull agent's worker: claim turns, keep their leases, and report how each ended."""

import asyncio
import logging
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from raven_reliability.client.claims import Source, serve_claims
from raven_reliability.client.connection import Client
from raven_reliability.client.endings import Failure, Question, Result, report
from raven_reliability.client.job import Job
from raven_reliability.client.lease import LeaseLost
from raven_reliability.client.stops import OnStopped, Stopped, tell, tell_of_stop

log = logging.getLogger("raven_reliability.client")

BEAT_SECONDS = 1  # a cancel is heard only in a heartbeat's answer

Handler = Callable[[Job], Awaitable[Result]]


async def work(
    client: Client,
    agent: str,
    handler: Handler,
    *,
    concurrency: int = 16,
    defer_start: bool = False,
    stop: asyncio.Event | None = None,
    on_stopped: OnStopped | None = None,
) -> None:
    """Call `handler` for each turn. With `defer_start`, it must `await job.start()` before its first effect.

    Once `stop` is set, this claims no more, and returns when the jobs under way have been reported.
    `on_stopped` hears of each turn that ends while it waits, as for an answer. It may hear of one twice.
    """

    async def run(job: Job) -> Result:
        try:
            await job._inbox.recall(job.takes)
            if not defer_start:
                await job.start()
            return await handler(job)
        except LeaseLost:
            raise
        except Exception as error:
            # Its text may quote the message.
            place = traceback.extract_tb(error.__traceback__)[-1]
            log.warning("Turn %s raised %s at %s:%s.", job.turn_id, type(error).__name__, place.filename, place.lineno)
            return Failure()

    async def handle(claim: dict[str, Any]) -> None:
        job = Job.from_claim(client, claim)
        if isinstance(too_late := await _run_under_lease(job, run), Question) and on_stopped:
            # The service sends no stop for a turn that had a lease, yet its work now waits for an answer.
            await tell(on_stopped, Stopped(job.turn_id, job.session, too_late.handle or job.handle))

    sources = [Source("/leases", {"agent": agent}, handle)]
    if on_stopped:
        sources.append(Source("/stops", {"agent": agent}, partial(tell_of_stop, client, on_stopped)))
    await serve_claims(client, sources, concurrency, stop)


async def _run_under_lease(job: Job, run: Handler) -> Result:
    """Returns the handler's result if the lease was lost before that could be reported."""
    running, renewing = asyncio.ensure_future(run(job)), asyncio.create_task(_keep_renewing(job))
    drafting = asyncio.create_task(job._drafts.keep_sending() if job.shows_drafts else asyncio.sleep(0))
    try:
        # Timed here, because the deadline can pass while the service is down.
        over, _ = await asyncio.wait([running, renewing], timeout=job.deadline_in, return_when=asyncio.FIRST_COMPLETED)
        running.cancel()
        await asyncio.wait([running])
        drafting.cancel()
        with suppress(LeaseLost):
            # Reported even if the lease is lost: an interrupted turn still takes its finished answer.
            if not running.cancelled():
                await report(job, running.result())
            elif renewing.done():
                renewing.result()
            else:
                await report(job, Failure() if over else Failure("deadline"))
            return None
        log.info("Turn %s is no longer ours.", job.turn_id)
        return None if running.cancelled() or running.exception() else running.result()
    finally:
        if not running.cancelling():  # a second cancel would cut its cleanup short
            running.cancel()
        renewing.cancel()
        drafting.cancel()
        await asyncio.gather(running, renewing, drafting, return_exceptions=True)
        await job._inbox.abandon()


async def _keep_renewing(job: Job) -> None:
    """Ends only by raising. An outage does not end it: the service allows for those."""
    while True:
        await asyncio.sleep(min(job.expires_in / 4, BEAT_SECONDS))
        with suppress(TimeoutError):  # one dead connection must not use up the lease
            async with asyncio.timeout(max(job.expires_in / 3, 2)):
                await job._lease.post("heartbeat", {})
