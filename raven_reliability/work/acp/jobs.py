"""Answer a job: send its message as a prompt, or go on with the prompt that asked its question."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from acp import RequestError

from raven_reliability.client import Client, Failure, Job, Question, Reply, Stopped
from raven_reliability.config import home
from raven_reliability.errors import SetupError
from raven_reliability.work.acp.agent import Launch, NotStarted
from raven_reliability.work.acp.content import blocks_of
from raven_reliability.work.acp.pool import Pool
from raven_reliability.work.acp.prompt import Prompt, code_of
from raven_reliability.work.acp.records import locked_records
from raven_reliability.work.acp.session import Session, Settings
from raven_reliability.work.acp.steering import Steering

log = logging.getLogger("raven_reliability.work")

TOO_LATE = "The agent was no longer waiting for that answer, so I did not pass it on, and nothing was approved."
HISTORY_LOST = "The agent no longer has our earlier conversation, so it is starting afresh."
SHORTEST_QUESTION_SECONDS = 1
FAILURES = {"max_tokens": "cut_off_by_length", "max_turn_requests": "too_many_steps", "refusal": "agent_refused"}

Ending = Reply | Question | Failure


class Jobs:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    async def answer(self, job: Job) -> Ending:
        async with self._pool.using(job.session) as session:
            ending = None
            try:
                ending = await (self._begin(job, session) if job.mode == "run" else _go_on(job, session))
            finally:
                if not isinstance(ending, Question):
                    await session.end_prompt()
        code = ending.code if isinstance(ending, Failure) else None
        event = "acp.asked" if isinstance(ending, Question) else "acp.ended"
        log.info(event, extra={"fields": {"turn": job.turn_id, "code": code}})
        return ending

    async def stop(self, stopped: Stopped) -> None:
        """A stop can come late, or twice, and must not reach a later prompt."""
        if (session := self._pool.sessions.get(stopped.session)) and _prompt_of(session, stopped.handle):
            async with self._pool.using(stopped.session):
                if _prompt_of(session, stopped.handle):
                    await session.end_prompt()

    async def _begin(self, job: Job, session: Session) -> Ending:
        await session.end_prompt()  # its stop may still be on its way
        record, lost_history = session.record, False
        record.channel, record.conversation, record.context = job.channel, job.conversation, job.context
        record.used_at, record.set_aside = time.time(), False
        try:
            agent = await self._pool.agent()
            if session.agent is not agent and not (record.session_id and await session.reopen(agent)):
                lost_history = bool(record.session_id)
                await session.open_anew(agent)
        except (NotStarted, RequestError, ConnectionError, TimeoutError) as error:
            return Failure(code_of(error))
        blocks = await blocks_of(job, session.folder, takes_images=agent.can("promptCapabilities", "image"))
        await job.start()
        if lost_history:
            await job.emit(HISTORY_LOST)
        await session.unasked.hand_to(job)
        return await _follow(job, session.begin_prompt(agent, blocks))


@asynccontextmanager
async def serving(client: Client, name: str, launch: Launch, settings: Settings) -> AsyncIterator[Jobs]:
    with locked_records(home.location() / "acp" / name) as records:
        pool = Pool(client, launch, records, settings)
        upkeep = asyncio.create_task(pool.keep_up())
        try:
            try:
                await pool.agent()
            except NotStarted:
                problem = f"{launch.command[0]!r} did not answer as an ACP agent"
                raise SetupError(f"{problem}. Check its arguments; --show-stderr shows what it says.") from None
            yield Jobs(pool)
        finally:
            upkeep.cancel()
            await pool.close()


async def _go_on(job: Job, session: Session) -> Ending:
    """In mode `resume`, the question has expired, and the sender has been told."""
    prompt = _prompt_of(session, job.handle)
    if prompt and job.mode == "answer":
        await job.keep(job.handle)  # fails if the turn has been stopped since
    is_passed_on = False
    if prompt and (asked := next((one for one in prompt.requests if one.id == job.handle["request"]), None)):
        prompt.requests.remove(asked)
        is_passed_on = job.mode == "answer" and asked.answer(job.text)
        asked.refuse()
    if job.mode == "answer" and not is_passed_on:
        await job.emit(TOO_LATE)
    return await _follow(job, prompt) if prompt else Failure("session_gone")


def _prompt_of(session: Session, handle: Any) -> Prompt | None:
    is_ours = session.prompt and isinstance(handle, dict) and handle.get("prompt") == session.prompt.id
    return session.prompt if is_ours else None


async def _follow(job: Job, prompt: Prompt) -> Ending:
    steering = Steering(job, prompt)
    steers = asyncio.create_task(steering.run())
    try:
        while prompt.requests or not prompt.has_ended:
            prompt.changed.clear()
            if not prompt.requests:
                job.draft(prompt.speech.text, prompt.speech.activity)
                await prompt.changed.wait()
                continue
            await _say_so_far(job, prompt)
            request = prompt.requests[0]
            if (seconds := request.seconds_left) >= SHORTEST_QUESTION_SECONDS:
                return Question(
                    request.text,
                    handle={"prompt": prompt.id, "request": request.id},
                    choices=list(request.choices),
                    only_choices=bool(request.choices),
                    expires_in=seconds,
                    unread=steering.unread(),
                )
            prompt.requests.pop(0).refuse()
            await job.emit(request.apology)
    finally:
        steers.cancel()
    return await _ending(job, prompt, steering.unread())


async def _ending(job: Job, prompt: Prompt, unread: Sequence[str]) -> Ending:
    if prompt.error:  # its words may break off anywhere, and would pass for an answer
        return Failure(prompt.error, unread=unread)
    if prompt.stop_reason != "end_turn":
        await _say_so_far(job, prompt)
        return Failure(FAILURES.get(prompt.stop_reason, "agent_stopped"), unread=unread)
    if not (prompt.speech.has_spoken or prompt.speech.tool_events):
        return Failure("empty_answer", unread=unread)
    said = prompt.speech.take()
    return Reply(said.text, said.attachments, unread=unread)


async def _say_so_far(job: Job, prompt: Prompt) -> None:
    if prompt.speech:
        said = prompt.speech.take()
        job.draft("")
        await job.emit(said.text, attachments=said.attachments)
