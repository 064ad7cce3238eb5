"""Any chat-completions server as the agent."""

import json
from functools import cached_property
from typing import Annotated, ClassVar

from aiohttp import ClientSession
from pydantic import Field
from yarl import URL

from outbox.base.causes import Causes
from outbox.base.content import MAX_TEXT_BYTES
from outbox.base.http import read_json
from outbox.base.secret import Secret
from outbox.base.section import Ask, Finding, HttpUrl
from raven_reliability.agents.openai import wire
from raven_reliability.agents.openai.asking import Asking
from raven_reliability.agents.openai.causes import CAUSES
from raven_reliability.agents.openai.server import Server
from raven_reliability.agents.openai.wire import CONNECTION_LOST, UNREACHABLE, Trouble
from turns.runners.base import Failure, Interrupted, NotSent, Reply, Result, Run, Runner
from turns.runners.spool import Spool
from turns.runners.trial import PROMPT
from turns.runners.verbs import BlameHistory, Emit, Hold, Line

BUSY = {f"http_{status}" for status in (408, 429, 500, 502, 503, 504, 529)}
# These errors may affect every request, not only this one. A probe tells which.
REFUSING_ALL = {wire.BAD_KEY, wire.NO_CREDIT, wire.UNKNOWN_MODEL, "http_403", "http_404"}
# How long a busy server gets to recover by itself before we suspect the request. Rate limits count by the minute.
BUSY_SECONDS, RATE_LIMITED_SECONDS = 10, 70


class OpenAI(Runner):
    """A chat-completions server, such as Ollama, llama.cpp, OpenRouter or OpenAI."""

    url: Annotated[HttpUrl, Ask("The server's address", "http://127.0.0.1:11434/v1")]
    api_key: Annotated[Secret | None, Ask("Its API key, if it needs one")] = None
    model: Annotated[str, Ask("The model", has_choices=True)]
    replay_safe: Annotated[bool, Ask("Is it a bare model with no tools, so that a crashed turn may run again?")] = False
    system: str | None = None
    history_turns: int | None = Field(None, ge=0, le=1000)
    session_header: str | None = Field(None, pattern=r"^[A-Za-z0-9_-]+$")
    stream: bool = True

    causes: ClassVar[Causes] = CAUSES + Runner.causes
    slowed_by_history: ClassVar[bool] = True

    @property
    def history_length(self) -> int:
        if self.history_turns is not None:
            return self.history_turns
        return 0 if self.session_header else 20

    async def run(self, run: Run, http: ClientSession, line: Line) -> Result:
        asking = Asking(self._server, run, http, line, replay_safe=self.replay_safe)
        answer = await asking.ask(run.history)
        if isinstance(answer, Reply):
            return answer
        if answer.code in REFUSING_ALL and (code := await self.probe(http) or "") in REFUSING_ALL:
            await line(Hold(code=code))
            # A gateway can pass such an error on after its tools ran.
            return NotSent(code) if self.replay_safe else Failure(code)
        if answer == UNREACHABLE:
            return NotSent(answer.code)
        # The history may be the cause, whatever the error says. It must not make every later turn fail too.
        if self.replay_safe:
            return await self._ask_with_less(answer, asking, run, http, line)
        # Images are the likelier cause. If it is the history, the next turn without any will show that.
        if (
            run.history
            and not asking.sent_images
            and (answer.code == wire.CONTEXT_TOO_LONG or await self._is_about_the_request(answer, run, http))
        ):
            await line(BlameHistory(sure=answer.refuses_the_request))
        return await self._give_up(answer, line)

    async def _ask_with_less(
        self, trouble: Trouble, asking: Asking, run: Run, http: ClientSession, line: Line
    ) -> Result:
        busy, history = trouble.code in BUSY, run.history
        if busy:
            patience = RATE_LIMITED_SECONDS if trouble.retry_after else BUSY_SECONDS
            if self.deadline_seconds - run.seconds_left < patience or await self.probe(http):
                return NotSent(trouble.code, trouble.retry_after)
        elif not trouble.refuses_the_request:
            if history and not asking.sent_images and await self._is_about_the_request(trouble, run, http):
                await line(BlameHistory(sure=False))
            return await self._give_up(trouble, line)
        while (history or asking.sent_images) and trouble not in (UNREACHABLE, CONNECTION_LOST):
            if history:
                history = history[(len(history) + 1) // 2 :]
            else:
                asking.leave_out_images()
                history = run.history
            if isinstance(answer := await asking.ask(history), Reply):
                return answer
            trouble = answer
        if trouble == UNREACHABLE or (trouble.code in BUSY and not (busy and trouble.status == 500)):
            return NotSent(trouble.code, trouble.retry_after)
        return await self._give_up(trouble, line)

    async def _is_about_the_request(self, trouble: Trouble, run: Run, http: ClientSession) -> bool:
        """Whether the request caused the trouble, rather than the server or an answer that was simply long."""
        long_answer = len(trouble.text) > sum(len(asked) + len(reply) for asked, reply in run.history)
        return not long_answer and not await self.probe(http)

    async def _give_up(self, trouble: Trouble, line: Line) -> Result:
        if trouble == CONNECTION_LOST:
            return Interrupted(trouble.code)
        if trouble.text.strip():
            await line(Emit(key="cut off", text=trouble.text[: MAX_TEXT_BYTES // 4]))
        return Failure(trouble.code)

    async def probe(self, http: ClientSession) -> str | None:
        with Spool() as spool:
            answer = await self._server.ask(http, spool, PROMPT)
        return None if isinstance(answer, str) or answer.status == 200 else answer.code

    async def try_out(self, http: ClientSession) -> Finding:
        """An ordinary call keeps only the code of an error, so one that fails is made again for its words."""
        with Spool() as spool:
            answer = await self._server.ask(http, spool, PROMPT)
        if isinstance(answer, str):
            return Finding(True, answer)
        return Finding(False, f"{answer.code}: {answer.text or await self._server.ask_whole(http)}")

    async def examine(self, http: ClientSession) -> list[Finding]:
        server = self._server
        async with http.get(server.url("models"), headers=server.headers(), allow_redirects=False) as response:
            if response.status in (401, 403):
                return [self.fault(wire.BAD_KEY)]
            if response.status in (404, 405, 501) and URL(self.url).path.rstrip("/").endswith("/v1"):
                return [Finding(True, "the server answers, but lists no models, so the key and model are unchecked")]
            if response.status != 200:
                return [self.fault(f"http_{response.status}")]
            listed = json.dumps(await read_json(response), ensure_ascii=False)
        # Gateways take names that they do not list, so this is no failure.
        unlisted = "" if self.model in listed else ", but does not list the model; check its name if turns fail"
        return [Finding(True, f"the server answers{unlisted}")]

    async def choices(self, key: str, http: ClientSession) -> list[str]:
        server = self._server
        async with http.get(server.url("models"), headers=server.headers(), allow_redirects=False) as response:
            match await read_json(response) if response.status == 200 else None:
                case {"data": list(models)} | list(models):
                    return [one["id"] for one in models if isinstance(one, dict) and isinstance(one.get("id"), str)]
        return []

    @cached_property
    def _server(self) -> Server:
        return Server(URL(self.url), self.model, self.api_key, self.system, self.session_header, self.stream)
