"""Send an agent the test prompt, past the service. Nothing is stored, and no chat sees it."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator
from textwrap import indent
from typing import Any

from aiohttp import ClientSession

from outbox.base.content import Attached
from outbox.base.errors import NotFound
from outbox.base.files import Files
from outbox.base.secret import Secret
from outbox.base.section import Finding
from outbox.ids import new_id
from raven_reliability.management.checks import printable, reach
from turns.runners import verbs
from turns.runners.base import Question, Reply, Run, Runner
from turns.runners.messages import said
from turns.runners.trial import PROMPT

TRIAL_SECONDS = 120  # a local model may first have to be loaded
NAME = "trial"


async def try_agent(agent: Runner, http: ClientSession) -> Finding:
    if agent.pulled:
        return Finding(False, "its workers take turns only from the service; try it with `raven-reliability chat`")
    try:
        async with asyncio.timeout(TRIAL_SECONDS):
            found = await reach(agent.try_out(http), None) or await _as_a_run(agent, http)
    except TimeoutError:
        return Finding(False, f'gave no answer to "{PROMPT}" in {TRIAL_SECONDS} s')
    answer = found.text
    for _, secret in agent:
        if isinstance(secret, Secret) and secret.reveal():  # servers quote a key that they refuse
            answer = answer.replace(secret.reveal(), "[secret]")
    return Finding(found.ok, f'"{PROMPT}" got:\n{indent(printable(answer).rstrip(), " " * 8)}')


async def _as_a_run(agent: Runner, http: ClientSession) -> Finding:
    turn_id, line = new_id(), Line()
    run = Run(
        lease_id=new_id(),
        turn_id=turn_id,
        run=1,
        mode="run",
        text=PROMPT,
        attachments=[],
        original_text=PROMPT,
        question="",
        handle=None,
        channel=NAME,
        conversation=NAME,
        session=f"{NAME}-{turn_id}",
        sender=NAME,
        origin="",
        context={},
        seconds_left=TRIAL_SECONDS,
        last_look=False,
        messages=[said(turn_id, NAME, PROMPT, [], {"direct": True})],
        declares_steps=agent.declares_steps,
    )
    result = await agent.run(run, http, line)
    if isinstance(result, Reply | Question):
        return Finding(True, "\n".join([*line.emitted, result.text]).strip() or "[silence]")
    return Finding(False, "\n".join([*line.emitted, f"[the run failed: {result.code}]"]))


class NoFiles:
    def read(self, file_id: str) -> AsyncIterator[bytes]:
        raise NotFound("a trial keeps no files")

    async def write(self, name: str, type: str, pieces: AsyncIterable[bytes], size: int | None = None) -> Attached:
        return {"id": new_id(), "name": name, "type": type, "size": sum([len(piece) async for piece in pieces])}


class Line:
    """Answers as the service would for a first run, to whose sender nothing more occurs."""

    def __init__(self) -> None:
        self.files: Files = NoFiles()
        self.emitted: list[str] = []

    async def __call__(self, verb: verbs.AnyVerb, /) -> Any:
        match verb:
            case verbs.Emit():
                self.emitted.append(verb.text)
                return verbs.Emitted(id=NAME, repeated=False)
            case verbs.Take():
                return verbs.Took(id=NAME, items=[])
            case verbs.BeginStep():
                return verbs.StepStatus(id=NAME, done=False)
            case verbs.Renew():
                await asyncio.sleep(verb.wait)
        return verbs.LeaseStatus(id=NAME, expires_in=TRIAL_SECONDS, deadline_in=TRIAL_SECONDS)
