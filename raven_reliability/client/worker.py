"""A pull agent's worker: claim turns, keep their leases, and report how each ended."""

import asyncio
import logging
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress

from raven_reliability.client.claims import serve_claims
from raven_reliability.client.connection import BAD_INPUT, Client, Refused
from raven_reliability.client.job import Failure, Job, LeaseLost, Question, Reply

log = logging.getLogger("raven_reliability.client")

BEAT_SECONDS = 1  # a cancel is heard only in a heartbeat's answer

Result = Reply | Question | Failure | str | None
Handler = Callable[[Job], Awaitable[Result]]


async def work(
    client: Client,
    agent: str,
    handler: Handler,
    *,
    concurrency: int = 16,
    defer_start: bool = False,
    stop: asyncio.Event | None = None,
) -> None:
    """Call `handler` for each turn. With `defer_start`, it must `await job.start()` before its first effect.

    Once `stop` is set, this claims no more, and returns when the jobs under way have been reported.
    """

    async def run(job: Job) -> Result:
        try:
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

    await serve_claims(
        client,
        "/leases",
        {"agent": agent},
        lambda claim: _run_under_lease(Job.from_claim(client, claim), run),
        concurrency,
        stop,
    )


async def _run_under_lease(job: Job, run: Handler) -> None:
    running, renewing = asyncio.ensure_future(run(job)), asyncio.create_task(_keep_renewing(job))
    try:
        # Timed here, because the deadline can pass while the service is down.
        over, _ = await asyncio.wait([running, renewing], timeout=job.deadline_in, return_when=asyncio.FIRST_COMPLETED)
        running.cancel()
        await asyncio.wait([running])
        with suppress(LeaseLost):
            # Reported even if the lease is lost: an interrupted turn still takes its finished answer.
            if not running.cancelled():
                await _report(job, running.result())
            elif renewing.done():
                renewing.result()
            else:
                await _report(job, Failure() if over else Failure("deadline"))
            return
        log.info("Turn %s is no longer ours.", job.turn_id)
    finally:
        if not running.cancelling():  # a second cancel would cut its cleanup short
            running.cancel()
        renewing.cancel()
        await asyncio.gather(running, renewing, return_exceptions=True)


async def _keep_renewing(job: Job) -> None:
    """Ends only by raising. An outage does not end it: the service allows for those."""
    while True:
        await asyncio.sleep(min(job.expires_in / 4, BEAT_SECONDS))
        with suppress(TimeoutError):  # one dead connection must not use up the lease
            async with asyncio.timeout(max(job.expires_in / 3, 2)):
                await job._post("heartbeat", {})


async def _report(job: Job, result: Result) -> None:
    if result is None or isinstance(result, str):
        result = Reply(result or "")
    code = "bad_answer"
    try:
        match result:
            case Reply():
                return await job._post("complete", vars(result))
            case Question():
                return await job._post("ask", vars(result) | {"key": job.id})
            case Failure():
                return await job._post("fail", vars(result))
    except Refused as refusal:
        if refusal.status not in BAD_INPUT:
            raise
        if refusal.status == 413 or refusal.detail.startswith("text: must be at most"):
            code = "answer_too_large"
    log.warning("The answer to turn %s was refused (%s).", job.turn_id, code)
    await job._post("fail", {"code": code})
