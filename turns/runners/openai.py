"""Any chat-completions server as the agent."""

import json
from collections.abc import Sequence

from aiohttp import ClientError, ClientSession
from pydantic import Field
from yarl import URL

from outbox.content import MAX_TEXT_BYTES
from outbox.http import NEVER_LEFT, read_json
from outbox.secret import Secret
from outbox.section import Finding, HttpUrl
from turns.runners import openai_wire as wire
from turns.runners.base import (
    CONTEXT_TOO_LONG,
    HISTORY_REFUSED,
    Failure,
    Interrupted,
    NotSent,
    Reply,
    Result,
    Run,
    Runner,
)
from turns.runners.openai_wire import Trouble
from turns.runners.verbs import Emit, Hold, Line

History = Sequence[tuple[str, str]]

UNREACHABLE, CONNECTION_LOST = Trouble("unreachable", 0), Trouble("connection_lost", 0)
BUSY = {f"http_{status}" for status in (408, 429, 500, 502, 503, 504, 529)}
# These may be true of every request. The probe tells.
REFUSING_ALL = {wire.BAD_KEY, wire.NO_CREDIT, wire.UNKNOWN_MODEL, "http_403", "http_404"}
PROBE = "Reply with the word OK."
MAX_TRIES_OF_ONE_500 = 8  # while the server answers the probe


class OpenAI(Runner):
    url: HttpUrl
    model: str
    api_key: Secret | None = None
    system: str | None = None
    history_turns: int | None = Field(None, ge=0, le=1000)
    session_header: str | None = Field(None, pattern=r"^[A-Za-z0-9_-]+$")

    @property
    def history_length(self) -> int:
        if self.history_turns is not None:
            return self.history_turns
        return 0 if self.session_header else 20

    async def run(self, run: Run, http: ClientSession, line: Line) -> Result:
        history = run.history
        answer = await self._ask(http, run.text_with_attachments, history, run.session)
        if isinstance(answer, str):
            return Reply(answer)
        if answer.code in REFUSING_ALL and (code := await self.probe(http) or "") in REFUSING_ALL:
            await line(Hold(code=code))
            # A gateway can pass such an error on after its tools ran.
            return NotSent(code) if self.replay_safe else Failure(code)
        if history and await self._may_be_the_history(answer, run, http):
            if not self.replay_safe:
                return Failure(CONTEXT_TOO_LONG if answer.code == CONTEXT_TOO_LONG else HISTORY_REFUSED)
            while history and isinstance(answer, Trouble) and answer not in (UNREACHABLE, CONNECTION_LOST):
                history = history[(len(history) + 1) // 2 :]
                answer = await self._ask(http, run.text_with_attachments, history, run.session)
        return Reply(answer) if isinstance(answer, str) else await self._give_up(answer, run, http, line)

    async def _may_be_the_history(self, trouble: Trouble, run: Run, http: ClientSession) -> bool:
        """Whatever the wording, nothing in a stored history may keep a conversation failing."""
        if trouble.code == CONTEXT_TOO_LONG:
            return True
        if trouble in (UNREACHABLE, CONNECTION_LOST) or trouble.retry_after:
            return False
        refused = 400 <= trouble.status < 500 and trouble.code not in BUSY
        if refused and self.replay_safe:
            return True  # asking again costs nothing
        # Anything else may pass by itself, and history is too dear to drop at its first failure.
        passing = 2 if trouble.code in BUSY and self.replay_safe else 1
        return (refused or run.failures >= passing) and not await self.probe(http)

    async def _give_up(self, trouble: Trouble, run: Run, http: ClientSession, line: Line) -> Result:
        if trouble == UNREACHABLE:
            return NotSent(trouble.code)
        if trouble == CONNECTION_LOST:
            return Interrupted(trouble.code)
        # A gateway can answer "busy" after its tools ran, so only a replay-safe agent is asked again.
        if trouble.code in BUSY and self.replay_safe:
            ours_alone = trouble.status == 500 and run.failures >= MAX_TRIES_OF_ONE_500 and not await self.probe(http)
            return Failure(trouble.code) if ours_alone else NotSent(trouble.code, trouble.retry_after)
        if trouble.text.strip():
            await line(Emit(key="cut off", text=trouble.text[: MAX_TEXT_BYTES // 4]))
        return Failure(trouble.code)

    async def probe(self, http: ClientSession) -> str | None:
        answer = await self._ask(http, PROBE)
        return None if isinstance(answer, str) or answer.status == 200 else answer.code

    async def _ask(
        self, http: ClientSession, text: str, history: History = (), session: str = "probe"
    ) -> str | Trouble:
        url, headers = self._url("chat/completions"), self._headers()
        if self.session_header:
            headers[self.session_header] = session
        body = {"model": self.model, "messages": self._messages(text, history), "stream": False}
        try:
            async with http.post(url, json=body, headers=headers, allow_redirects=False) as response:
                return await wire.read_answer(response)
        except NEVER_LEFT:
            return UNREACHABLE
        except (ClientError, OSError):
            return CONNECTION_LOST

    async def examine(self, http: ClientSession) -> list[Finding]:
        async with http.get(self._url("models"), headers=self._headers(), allow_redirects=False) as response:
            if response.status in (401, 403):
                return [Finding(False, f"the server refuses the key (HTTP {response.status}); correct api_key")]
            if response.status in (404, 405, 501) and URL(self.url).path.rstrip("/").endswith("/v1"):
                return [Finding(True, "the server answers, but lists no models, so the key and model are unchecked")]
            if response.status != 200:
                return [Finding(False, f"the server answers HTTP {response.status}; url usually ends in /v1")]
            listed = json.dumps(await read_json(response), ensure_ascii=False)
        # Gateways take names that they do not list, so this is no failure.
        doubt = "" if self.model in listed else ", but does not list the model; check its name if turns fail"
        return [Finding(True, f"the server answers{doubt}")]

    def _url(self, path: str) -> URL:
        base = URL(self.url)
        return base.with_path(f"{base.path.rstrip('/')}/{path}", keep_query=True)

    def _messages(self, text: str, history: History) -> list[dict[str, str]]:
        messages = [{"role": "system", "content": self.system}] if self.system else []
        for asked, reply in history:
            messages += [
                {"role": "user", "content": asked},
                {"role": "assistant", "content": wire.without_thoughts(reply)},  # format 1 stored them
            ]
        return [*messages, {"role": "user", "content": text}]

    def _headers(self) -> dict[str, str]:
        # A connection of its own: a reused one that the server had just closed would look like an interrupted run.
        headers = {"Connection": "close"}
        if self.api_key:
            headers["Authorization"] = f"Bearer {self.api_key.reveal()}"
        return headers
