"""Run claimed turns on the gateway. One that asks a question outlives its lease, and waits for the next."""

import asyncio
import uuid
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress

from raven_reliability.bridge.host import Host, Inbound, Place, TurnFailed
from raven_reliability.bridge.inbound import RESTART
from raven_reliability.client import Client, Failure, File, Job, Question, Refused, Reply
from raven_reliability.work.folders import temporary_folder

WATCH_SECONDS = 1


class Run:
    """One turn of the gateway's. It is also that turn's `Reporter`."""

    def __init__(self, job: Job, host: Host, place: Place) -> None:
        self.job, self.handle = job, uuid.uuid4().hex
        self._questions: asyncio.Queue[str] = asyncio.Queue()
        self.answers: asyncio.Queue[str] = asyncio.Queue()
        self._one_question_at_a_time = asyncio.Lock()
        self._folders = AsyncExitStack()
        self.task = asyncio.create_task(self._run(host, place))

    async def _run(self, host: Host, place: Place) -> str:
        async with self._folders:
            return await host.run(Inbound(place, self.job.sender, self.job.text, await self.paths(self.job)), self)

    async def paths(self, job: Job) -> list[str]:
        """Raven's adapters give paths of their own. A stored file is copied, for as long as this turn lasts."""
        paths = []
        for file in job.attachments:
            if "id" in file:
                folder = await self._folders.enter_async_context(temporary_folder())
                paths.append(str(await job.save(file, folder)))
            elif path := file.get("path") or file.get("url"):
                paths.append(path)
        return paths

    async def start(self) -> None:
        await self.job.start()

    async def say(self, text: str, files: Sequence[str]) -> None:
        for path in files:  # stored by the time this returns, so Raven may then delete it
            await self.job.emit("", attachments=[File(path)])
        if text.strip():
            await self.job.emit(text)

    async def ask(self, question: str) -> str:
        async with self._one_question_at_a_time:
            self._questions.put_nowait(question)
            return await self.answers.get()

    async def next_result(self) -> Reply | Question | Failure:
        """Wait until it ends or asks. If our lease is lost meanwhile, the gateway's turn is stopped."""
        asking = asyncio.create_task(self._questions.get())
        try:
            await asyncio.wait([self.task, asking], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self.task.cancel()
            raise
        finally:
            asking.cancel()
        if not self.task.done():
            return Question(asking.result(), handle=self.handle)
        try:
            return Failure("stopped") if self.task.cancelled() else Reply(self.task.result())
        except TurnFailed as failure:
            return Failure(failure.code)


class Runs:
    def __init__(self, client: Client, agent: str, host: Host, restart: Callable[[], None]) -> None:
        self.client, self.agent, self.host, self.restart = client, agent, host, restart
        self._runs: dict[str, Run] = {}  # by turn id
        self._watchers: dict[Run, asyncio.Task[None]] = {}

    async def handle(self, job: Job) -> Reply | Question | Failure:
        run = self._runs.get(job.turn_id)
        if job.mode == "run":
            if job.text.strip().lower() == RESTART:
                await job.start()
                self.restart()
                return Reply("Restarting...")
            self.stop(job.turn_id)  # an earlier run's question, if the turn was cancelled and retried at once
            run = self._begin(job)
        elif job.mode == "answer" and run and run.handle == job.handle:
            paths = await run.paths(job)
            await job.keep(run.handle)
            run.job = job
            run.answers.put_nowait("\n".join(filter(None, [job.text, *paths])))
        else:
            return Failure("session_gone")  # it died with an earlier gateway
        result = await run.next_result()
        if isinstance(result, Question) and run not in self._watchers:
            self._watchers[run] = asyncio.create_task(self._watch(job))
        return result

    def stop(self, turn_id: str) -> None:
        if run := self._runs.get(turn_id):
            run.task.cancel()

    def _begin(self, job: Job) -> Run:
        place = Place.of(job.channel.removeprefix(f"{self.agent}-"), job.conversation, job.context)
        run = self._runs[job.turn_id] = Run(job, self.host, place)
        run.task.add_done_callback(lambda _: self._forget(run))
        return run

    def _forget(self, run: Run) -> None:
        if self._runs.get(run.job.turn_id) is run:
            del self._runs[run.job.turn_id]
        if watcher := self._watchers.pop(run, None):
            watcher.cancel()

    async def _watch(self, job: Job) -> None:
        """With no lease there is no heartbeat to say that a question was cancelled, or has expired."""
        run = self._runs.get(job.turn_id)
        while run:
            await asyncio.sleep(WATCH_SECONDS)
            with suppress(Refused):
                turn = await self.client.turn(job.turn_id)
                goes_on = turn["state"] in ("accepted", "running") or turn["reason"] == "question"
                if not goes_on or turn["runs"] != job.run:
                    run.task.cancel()
