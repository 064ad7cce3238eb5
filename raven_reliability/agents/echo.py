"""An agent that says the message back, for first steps and tests."""

import asyncio

from aiohttp import ClientSession

from outbox.base.section import Delay
from turns.runners.base import Reply, Result, Run, Runner
from turns.runners.verbs import Line


class Echo(Runner):
    """Says each message back, to try a channel."""

    replay_safe: bool = True
    delay_seconds: Delay = 0

    async def run(self, run: Run, http: ClientSession, line: Line) -> Result:
        await asyncio.sleep(self.delay_seconds)
        return Reply(run.text if run.text or run.attachments else run.prompt, run.attachments)
