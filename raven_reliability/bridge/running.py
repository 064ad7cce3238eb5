"""One turn on the gateway: its effects, its questions, and the messages that steer it."""

import asyncio
import logging
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager, suppress

from raven_reliability.bridge.host import Inbound, Place, Result, TurnFailed
from raven_reliability.bridge.inbound import Intake
from raven_reliability.bridge.ledger import Entry
from raven_reliability.client import Attachment, Failure, File, Job, LeaseLost, Question, Refused, Reply
from raven_reliability.work.folders import temporary_folder

log = logging.getLogger("raven_reliability.bridge")

BURST_SECONDS = 3
RECORDING_SECONDS = 1  # a turn that has started goes on while the service is away, and is recorded afterwards
NOTED_LENGTH, MOST_NOTED = 300, 30
CUT_SHORT = "I was interrupted while working on this, and some of it may already be done. Before that:"
UNKNOWN = "I do not know how this ended."


class Run:
    """It is also that turn's `Reporter`."""

    def __init__(self, job: Job, intake: Intake, place: Place) -> None:
        self.job, self.place, self.handle = job, place, uuid.uuid4().hex
        self._intake, self._host = intake, intake.host
        self._questions: asyncio.Queue[str] = asyncio.Queue()
        self.answers: asyncio.Queue[str] = asyncio.Queue()
        self._one_question_at_a_time = asyncio.Lock()
        self._folders = AsyncExitStack()
        self._recordings: set[asyncio.Task[bool]] = set()
        self._request, self._deeds = [job.text], list[str]()
        self._taken: dict[str, Inbound] = {}  # and not yet read, by turn id
        self._seen: str | None = job.messages[-1]["turn_id"]
        self._heard_at = time.monotonic()
        self.task = asyncio.create_task(self._run())

    async def _run(self) -> str:
        try:
            async with self._folders:
                files = await self.paths(self.job.attachments)
                return await self._host.run(Inbound(self.place, self.job.sender, self.job.text, files), self)
        except BaseException as error:
            if self._deeds and not (isinstance(error, TurnFailed) and error.remembered):
                self._host.remember(self.place, *self._note().history)
            raise
        finally:
            if self._deeds:
                self._intake.ledger.remove(self._note())

    async def paths(self, attachments: Sequence[Attachment]) -> list[str]:
        """Raven's adapters give paths of their own. A stored file is copied, for as long as this turn lasts."""
        paths = []
        for file in attachments:
            if "id" in file:
                folder = await self._folders.enter_async_context(temporary_folder())
                paths.append(str(await self.job.save(file, folder)))
            elif path := file.get("path") or file.get("url"):
                paths.append(path)
        return paths

    async def do(self, name: str, details: str, effect: Callable[[], Awaitable[Result]]) -> Result:
        await self._intake.inward.caught_up(self.place)  # a /stop may be on its way
        with _stopped_if_lost():
            await self.job.start()
        deed, begun, ended = f"I called {name} with {_brief(details)}.", asyncio.Event(), asyncio.Event()
        number = self._write_down(f"{deed} {UNKNOWN}")
        self._recordings.add(recording := asyncio.create_task(self._record(name, begun, ended)))
        recording.add_done_callback(self._recordings.discard)
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(begun.wait(), RECORDING_SECONDS)
            if recording.done() and not recording.result():
                self._write_down(f"I was stopped before I could call {name}.", number)
                raise asyncio.CancelledError
            result = await effect()
        except BaseException:
            recording.cancel()
            raise
        ended.set()
        self._write_down(f"{deed} It returned: {_brief(str(result))}", number)
        return result

    async def _record(self, name: str, begun: asyncio.Event, ended: asyncio.Event) -> bool:
        """Raven cannot replay, so the step is only for the notice. False if the turn is no longer ours."""

        async def wait_for_the_effect() -> None:
            begun.set()
            await ended.wait()

        try:
            with suppress(Refused):
                await self.job.step(uuid.uuid4().hex, wait_for_the_effect, name=name)
        except LeaseLost:
            return False
        finally:
            begun.set()
        return True

    def _write_down(self, deed: str, number: int | None = None) -> int:
        number = len(self._deeds) if number is None else number
        self._deeds[number : number + 1] = [deed]
        try:
            self._intake.ledger.write(self._note())
        except OSError as error:
            log.warning("A note for the history cannot be stored (%s).", error.strerror)
        return number

    def _note(self) -> Entry:
        note = "\n- ".join([CUT_SHORT, *self._deeds[-MOST_NOTED:]])
        return Entry(self.handle, self.place, history=["\n".join(self._request), note])

    async def catch_up(self, *, burst_only: bool = False) -> bool:
        """Every message passes through this process, so looking costs no request unless one has come."""
        await self._intake.inward.caught_up(self.place)
        latest = self._intake.latest.get(self.place.key)  # None after a restart, which may have left some waiting
        if burst_only and not (latest and latest.at - self._heard_at < BURST_SECONDS):
            return False
        if self.job.steerable and (latest.turn_id if latest else None) != self._seen:
            self._seen, self._heard_at = latest or (None, self._heard_at)
            with _stopped_if_lost():
                taken = await self.job.take(patient=True)  # we will not look again, and it may say "no, wait"
            for message in taken:
                files = await self.paths(message["attachments"])
                self._taken[message["turn_id"]] = Inbound(self.place, message["sender"], message["text"], files)
        return bool(self._taken)

    def read(self) -> list[Inbound]:
        messages, self._taken = list(self._taken.values()), {}
        self._request += [message.text for message in messages]
        return messages

    async def say(self, text: str, files: Sequence[str]) -> None:
        for path in files:  # stored by the time this returns, so Raven may then delete it
            await self.job.emit("", attachments=[File(path)])
        if text.strip():
            await self.job.emit(text)

    async def ask(self, question: str) -> str:
        async with self._one_question_at_a_time:
            number = self._write_down(f"I asked: {_brief(question)}")
            self._questions.put_nowait(question)
            answer = await self.answers.get()
            self._write_down(f"I asked: {_brief(question)} The answer was: {_brief(answer)}", number)
            return answer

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
        unread, self._taken, self._seen = list(self._taken), {}, ""
        if not self.task.done():
            return Question(asking.result(), handle=self.handle, unread=unread)
        if self.task.cancelled():
            await self._intake.inward.caught_up(self.place)  # so that the /stop ends it, and not this failure
            return Failure("stopped", unread=unread)
        try:
            return Reply(self.task.result(), unread=unread)
        except TurnFailed as failure:
            return Failure(failure.code, unread=unread)


@contextmanager
def _stopped_if_lost() -> Iterator[None]:
    """On any other exception Raven closes the sandbox, which the turns of other chats are using."""
    try:
        yield
    except LeaseLost:
        raise asyncio.CancelledError from None


def _brief(text: str) -> str:
    return text if len(text) <= NOTED_LENGTH else f"{text[:NOTED_LENGTH]}…"
