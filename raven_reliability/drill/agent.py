"""The agents of the scratch service, and the files through which the drill watches and holds them."""

import asyncio
import multiprocessing
import os
import time
from pathlib import Path
from typing import Any

from raven_reliability.client import File
from raven_reliability.drill import files
from raven_reliability.drill.evidence import CHOICES, TALKS, Message, answer_to, choice_for
from turns.runners.base import Question, Reply

FOLDER_VARIABLE = "RAVEN_RELIABILITY_DRILL"
NODE_VARIABLE = "RAVEN_RELIABILITY_DRILL_NODE"


class AgentFiles:
    def __init__(self, folder: Path) -> None:
        self._folder, self._ledger = folder, folder / "ledger"
        self._begun: set[str] = set()
        self._bytes_read = 0

    def record(self, name: str) -> None:
        with self._ledger.open("a") as ledger:  # one appending write, which no kill can split
            ledger.write(f"{name}\n")

    def ledger(self) -> list[str]:
        return self._ledger.read_text().splitlines() if self._ledger.exists() else []

    def has_begun(self, name: str) -> bool:
        with self._ledger.open("a+b") as ledger:
            ledger.seek(self._bytes_read)
            lines, newline, _ = ledger.read().rpartition(b"\n")
        self._bytes_read += len(lines + newline)
        self._begun.update(lines.decode().splitlines())
        return name in self._begun

    def hold(self, name: str) -> Path:
        """While this file exists, the run of that message does not finish."""
        return self._folder / f"hold-{name}"

    def note_holder(self, name: str, node: str) -> None:
        (self._folder / f"holder-{name}-{node}").touch()

    def has_held(self, name: str, node: str) -> bool:
        return (self._folder / f"holder-{name}-{node}").exists()

    def finished(self, name: str) -> Path:
        """It exists once a run that was held is about to return."""
        return self._folder / f"finished-{name}"


async def answer(run: Any) -> Reply | str | Question:
    agent_files = AgentFiles(Path(os.environ[FOLDER_VARIABLE]))
    if run.channel in TALKS:
        return await _talk(run, agent_files)
    if was_held := agent_files.hold(run.text).exists():
        agent_files.note_holder(run.text, os.environ[NODE_VARIABLE])
    if run.declares_steps:
        await run.step("effect", lambda: agent_files.record(run.text))
    else:
        agent_files.record(run.text)
    await asyncio.sleep(run.context["seconds"])
    while agent_files.hold(run.text).exists():
        await asyncio.sleep(0.05)
    received = [b"".join([piece async for piece in run.stream(file)]) for file in run.attachments]
    if was_held:
        agent_files.finished(run.text).touch()
    made: list[Any] = [File(files.made_from(data), name="made.bin") for data in received]
    return Reply(answer_to(run.text), made)


async def _talk(run: Any, agent_files: AgentFiles) -> str | Question:
    if run.mode == "answer":
        agent_files.record(choice_for(Message(run.context["name"], run.channel, run.conversation)).name)
        return answer_to(" ".join([*run.original_text.split(), run.text]))
    names: list[str] = []
    messages, began_at = run.messages, time.monotonic()
    while True:
        for message in messages:
            agent_files.record(message["text"])
            names.append(message["text"])
        seconds = time.monotonic() - began_at
        if seconds >= run.context["seconds"] and not agent_files.hold(names[0]).exists():
            return (
                Question("Which?", choices=CHOICES, only_choices=True)
                if run.context["asks"]
                else answer_to(" ".join(names))
            )
        run.draft(f"half an answer after {seconds:.1f} s")
        messages = await run.take(wait=0.25)


async def misbehave(run: Any) -> Reply | str | Question:
    """Once it is no longer held, it terminates a forked child and then ends its own process."""
    said = await answer(run)
    if AgentFiles(Path(os.environ[FOLDER_VARIABLE])).finished(run.text).exists():
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[1])
        child.start()
        child.terminate()
        child.join(1)
        os._exit(1)
    return said
