"""One call to a chat-completions server."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from aiohttp import ClientError, ClientSession
from yarl import URL

from outbox.base.http import NEVER_LEFT
from outbox.base.secret import Secret
from raven_reliability.agents.openai import stream, wire
from raven_reliability.agents.openai.wire import Trouble
from turns.runners.embedding import json_request
from turns.runners.showing import Content
from turns.runners.spool import Spool
from turns.runners.trial import PROMPT, whole_body

History = Sequence[tuple[str, str]]


@dataclass(repr=False)
class Server:
    base: URL
    model: str
    api_key: Secret | None
    system: str | None
    session_header: str | None
    streams: bool  # until it refuses to

    async def ask(
        self,
        http: ClientSession,
        spool: Spool,
        prompt: Content,
        history: History = (),
        session: str = "probe",
        hear: Callable[[str], None] = lambda _: None,
    ) -> str | Trouble:
        """Cancelling this closes the connection, which is how many servers learn that they should stop."""
        body, headers = self._request(prompt, history, session)
        answer = await self._post(http, body, headers, hear, spool)
        if body["stream"] and isinstance(answer, Trouble) and answer.refuses_streams:
            answer = await self._post(http, body | {"stream": False}, headers, hear, spool)
            self.streams &= not isinstance(answer, str)
        return answer

    async def ask_whole(self, http: ClientSession) -> str:
        """The status and the body of the answer to the test prompt."""
        request = json_request(*self._request(PROMPT, (), "probe"))
        async with http.post(self.url("chat/completions"), **request, allow_redirects=False) as response:
            return f"HTTP {response.status}\n{await whole_body(response)}"

    def url(self, path: str) -> URL:
        return self.base.with_path(f"{self.base.path.rstrip('/')}/{path}", keep_query=True)

    def headers(self) -> dict[str, str]:
        # A connection of its own: a reused one that the server had just closed would look like an interrupted run.
        headers = {"Connection": "close"}
        if self.api_key:
            headers["Authorization"] = f"Bearer {self.api_key.reveal()}"
        return headers

    def _request(self, prompt: Content, history: History, session: str) -> tuple[dict[str, Any], dict[str, str]]:
        body = {"model": self.model, "messages": self._messages(prompt, history), "stream": self.streams}
        return body, self.headers() | ({self.session_header: session} if self.session_header else {})

    async def _post(
        self,
        http: ClientSession,
        body: dict[str, Any],
        headers: dict[str, str],
        hear: Callable[[str], None],
        spool: Spool,
    ) -> str | Trouble:
        url = self.url("chat/completions")
        try:
            async with http.post(url, **json_request(body, headers), allow_redirects=False) as response:
                if response.status != 200:
                    return await wire.read_refusal(response)
                return await stream.read_answer(response, hear, spool)
        except NEVER_LEFT:
            return wire.UNREACHABLE
        except (ClientError, OSError):
            return wire.CONNECTION_LOST

    def _messages(self, prompt: Content, history: History) -> list[dict[str, Any]]:
        messages = [{"role": "system", "content": self.system}] if self.system else []
        for asked, reply in history:
            messages += [
                {"role": "user", "content": asked},
                {"role": "assistant", "content": wire.without_thoughts(reply)},  # format 1 stored them
            ]
        return [*messages, {"role": "user", "content": prompt}]
