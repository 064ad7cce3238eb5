"""Pass on what the sender writes during a prompt. The protocol has no way to, but Raven and hermes each have one."""

import asyncio
from contextlib import suppress

from acp import RequestError

from raven_reliability.client import Job, LeaseLost, Message, Taken
from raven_reliability.work.acp.prompt import Prompt

WAIT_SECONDS = 25
READ, NEVER = -1, float("inf")


class Steering:
    def __init__(self, job: Job, prompt: Prompt) -> None:
        self._job, self._prompt = job, prompt
        self._read_after: dict[str, float] = {}  # by turn id: it is read once there are more tool events than this

    def unread(self) -> list[str]:
        """These run next. While the prompt goes on, the agent may yet read what it has been given."""
        events = self._prompt.speech.tool_events if self._prompt.has_ended else NEVER
        return [turn_id for turn_id, after in self._read_after.items() if events <= after]

    async def run(self) -> None:
        """It stops at the first that cannot be passed on, so that none overtakes another."""
        agent = self._prompt.agent
        if not (self._job.steerable and (agent.is_hermes or agent.is_raven)):
            return
        with suppress(LeaseLost):
            while NEVER not in self._read_after.values():
                if not (taken := await self._job.take(WAIT_SECONDS)) or taken.again:
                    continue
                if any(map(_has_files, taken)) or self._prompt.has_ended:
                    self._note(taken, NEVER)
                else:
                    self._note(taken, READ)
                    await asyncio.shield(self._prompt.begin(self._pass_on(taken)))

    async def _pass_on(self, taken: Taken) -> None:
        prompt, after = self._prompt, NEVER
        with suppress(RequestError, ConnectionError):
            if prompt.agent.is_hermes:
                # It adds a steer to a tool's result, and drops it if none follows.
                prompt.steer_read_after, blocks = READ, [{"type": "text", "text": f"/steer {taken.prompt}"}]
                await prompt.agent.call("session/prompt", sessionId=prompt.session_id, prompt=blocks)
                after = prompt.steer_read_after
            else:
                # What it has no time to read, it answers as a turn of its own, between our prompts.
                result = await prompt.agent.call("_raven/session/steer", sessionId=prompt.session_id, text=taken.prompt)
                after = READ if result.get("status") == "injected" else NEVER
        self._note(taken, after)

    def _note(self, taken: Taken, read_after: float) -> None:
        self._read_after |= {message["turn_id"]: read_after for message in taken}


def _has_files(message: Message) -> bool:
    return bool(message["attachments"]) or any(quote.get("attachments") for quote in message["quotes"])
