"""Any chat-completions server as the agent."""

import json
import re
from asyncio import IncompleteReadError
from collections.abc import Sequence
from typing import Any

from aiohttp import ClientError, ClientResponse, ClientSession
from pydantic import Field
from yarl import URL

from outbox.http import NEVER_LEFT, Oversized, read_json, retry_after
from outbox.secret import Secret
from outbox.section import Finding, HttpUrl
from turns.runners.base import CONTEXT_TOO_LONG, Failure, Interrupted, NotSent, Reply, Result, Run, Runner
from turns.runners.verbs import Line

BUSY = (429, 502, 503, 504)
TOO_LONG = Failure(CONTEXT_TOO_LONG)
OVERFLOW = re.compile(rb"context.(length|size|window)|too long|too many tokens", re.IGNORECASE)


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
        while (result := await self._ask(run, history, http)) == TOO_LONG and history and self.replay_safe:
            history = history[(len(history) + 1) // 2 :]
        return result

    async def _ask(self, run: Run, history: Sequence[tuple[str, str]], http: ClientSession) -> Result:
        url, headers = self._url("chat/completions"), self._headers()
        if self.session_header:
            headers[self.session_header] = run.session
        body = {"model": self.model, "messages": self._messages(run, history), "stream": False}
        try:
            async with http.post(url, json=body, headers=headers, allow_redirects=False) as response:
                if response.status == 200:
                    return _reply(await read_json(response))
                if await _overflowed(response):
                    return TOO_LONG
                # A gateway can answer "busy" after its tools ran, so only a replay-safe agent is asked again.
                if response.status in BUSY and self.replay_safe:
                    return NotSent(f"http_{response.status}", retry_after(response))
                return Failure(f"http_{response.status}")
        except NEVER_LEFT:
            return NotSent("unreachable")
        except (ClientError, OSError):
            return Interrupted("connection_lost")
        except Oversized:
            return Failure("answer_too_large")
        except ValueError:
            return Failure("bad_answer")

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

    def _messages(self, run: Run, history: Sequence[tuple[str, str]]) -> list[dict[str, str]]:
        messages = [{"role": "system", "content": self.system}] if self.system else []
        for text, reply in history:
            messages += [{"role": "user", "content": text}, {"role": "assistant", "content": reply}]
        return [*messages, {"role": "user", "content": run.text_with_attachments}]

    def _headers(self) -> dict[str, str]:
        # A connection of its own: a reused one that the server had just closed would look like an interrupted run.
        headers = {"Connection": "close"}
        if self.api_key:
            headers["Authorization"] = f"Bearer {self.api_key.reveal()}"
        return headers


async def _overflowed(response: ClientResponse) -> bool:
    if response.status != 400:
        return response.status == 413
    try:
        opening = await response.content.readexactly(4096)  # `read` would stop at the first piece to arrive
    except IncompleteReadError as short:
        opening = short.partial
    return bool(OVERFLOW.search(opening))


def _reply(body: Any) -> Result:
    match body:
        case {"choices": [{"message": {"content": str(text)}}, *_]} if text.strip():
            return Reply(text)
        case {"choices": [{"message": {"refusal": str(text)}}, *_]} if text.strip():
            return Reply(text)
        case {"choices": [{"message": {"tool_calls": [_, *_]}}, *_]}:
            return Failure("bad_answer")  # it waits for a tool that we do not have
        case {"choices": [{"finish_reason": "length" | "content_filter" as reason}, *_]}:
            return Failure(f"cut_off_by_{reason}")
        case {"choices": [{"message": {"content": str() | None}}, *_]}:
            return Reply()
    return Failure("bad_answer")
