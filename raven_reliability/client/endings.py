"""The ways that a job can end, and how each is reported."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from raven_reliability.client.connection import BAD_INPUT
from raven_reliability.client.files import Offered
from raven_reliability.client.job import Job
from raven_reliability.client.wire import Refused

log = logging.getLogger("raven_reliability.client")

MAYBE_MISSED = "I was restarted, and may have missed what you added while I worked. If so, please send it again."


@dataclass(frozen=True, repr=False)
class Ending:
    # The turn ids of messages that the handler took, but did not act on. They run next.
    unread: Sequence[str] = field(default=(), kw_only=True)


@dataclass(frozen=True, repr=False)
class Reply(Ending):
    text: str = ""
    attachments: Sequence[Offered] = ()


@dataclass(frozen=True, repr=False)
class Question(Ending):
    """Wait for the sender. The answer comes as a new job, with mode `answer` and this `handle`."""

    text: str
    attachments: Sequence[Offered] = ()
    handle: Any = None
    choices: Sequence[str] = ()
    only_choices: bool = False  # other words leave the question open
    expires_in: float | None = None  # after these seconds, the job comes back by its `handle`, in mode `resume`


@dataclass(frozen=True)
class Failure(Ending):
    code: str = "agent_error"


Result = Reply | Question | Failure | str | None


async def report(job: Job, result: Result) -> None:
    if result is None or isinstance(result, str):
        result = Reply(result or "")
    unread, code = await job._inbox.close(), "bad_answer"
    try:
        if isinstance(result, Ending) and isinstance(result.unread, list | tuple | set):
            named = [turn_id for turn_id in result.unread if turn_id in job._inbox.turn_ids]
            unread = sorted({*unread, *named})
            if len(named) == len(result.unread):
                return await _end(job, result, unread)
    except Refused as refusal:
        if refusal.status not in BAD_INPUT:
            raise
        if refusal.status == 413 or refusal.detail.startswith("text: must be at most"):
            code = "answer_too_large"
        elif "choices" in refusal.detail:
            code = "bad_choices"
    log.warning("The answer to turn %s was refused (%s).", job.turn_id, code)
    return await _end(job, Failure(code), unread)


async def _end(job: Job, result: Reply | Question | Failure, unread: list[str]) -> None:
    body = vars(result) | {"unread": unread}
    if isinstance(result, Failure):
        await job._lease.post("fail", body)
        return
    if job._inbox.earlier:
        # Only the handler could tell whether the run acted on these before it was cut short, and it has not looked.
        # To run them next could repeat their effects, and to say nothing could lose them.
        await job.emit(MAYBE_MISSED, key=f"maybe missed {job._inbox.earlier[-1]['turn_id']}")
    if isinstance(result, Question):
        await job._lease.post("ask", body | {"key": job.id})
    else:
        await job._lease.post("complete", body)
