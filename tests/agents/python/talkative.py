"""Agents that draft, take further messages and offer choices."""

import asyncio
import os
import threading
from pathlib import Path

from raven_reliability.client import LeaseLost
from tests.agents.python.unruly import LONG, note
from tests.harness.waiting import until
from turns.runners.base import Failure, Question, Reply


def released(run):
    return Path(os.environ["RAVEN_RELIABILITY_HOME"], f"released {run.text}").exists()


def texts(messages):
    return "+".join(message["text"] for message in messages)


def plain(run):
    note(run.text)
    match run.text.split()[0]:
        case "listen":
            try:
                return f"{run.text}+{texts(run.take(wait=LONG))}"
            except LeaseLost:
                note("lease lost")
                raise
        case "look":
            until(lambda: released(run))
            return f"{texts(run.take())}|{texts(run.take(wait=0.05))}"
        case "pass":
            unread = [run.take(wait=LONG)[-1]["turn_id"]]
            return Reply("passed", unread=unread) if "reply" in run.text else Failure("passed", unread)
        case "misname":
            return Reply("passed", unread=run.messages)
        case "beside":
            threading.Thread(target=plain, args=[type(run)(**vars(run) | {"text": "listen"})]).start()
            until(lambda: released(run))
            run.emit("still talking")
        case "flood":
            run.draft(activity="Counting" + " " * 2**21)
            while not released(run):
                for _ in range(1000):
                    run.draft("x" * 2**20 + " so far")
        case "choose":
            return Question("Which?", handle=1, choices=[f"private {n}" for n in range(int(run.text.split()[1]))])
        case "approve" if run.mode == "run":
            return Question("Go?", handle=1, choices=["Yes", "No"], only_choices=True, expires_in=60)
    return run.prompt if run.mode == "run" else f"{run.mode}: {run.prompt}"


async def awaited(run):
    match run.text.split()[0]:
        case "listen":
            note(run.text)
            await run.draft(activity="Listening")
            return f"{run.text}+{texts(await run.take(wait=LONG))}"
        case "hasty":  # gives up on a take that is on its way to the worker
            note(run.text)
            await asyncio.to_thread(until, lambda: released(run))
            taking = asyncio.create_task(run.take())
            await asyncio.sleep(0)
            taking.cancel()
            if "crash" in run.text:
                raise RuntimeError
            return texts(await run.take()) if "again" in run.text else "hasty"
    return await asyncio.to_thread(plain, run)
