"""The example of docs/steps.md, and an async agent, each of which stands still where its message says."""

import asyncio
import os
import sys
import time
from pathlib import Path

SCHEMAS = []


def note(line):
    with open(Path(os.environ["RAVEN_RELIABILITY_HOME"]) / "ledger", "a") as ledger:
        ledger.write(f"{line}\n")


def tool(name):
    return lambda order: note(f"{order}: {name}") or {"ok": name}


TOOLS = {name: tool(name) for name in ("find_order", "refund", "send_receipt")}


def stand_still_at(place, text):
    if text == place and not (Path(os.environ["RAVEN_RELIABILITY_HOME"]) / "restarted").exists():
        note(f"{text}: standing")
        time.sleep(600)


def documented(run):
    sys.modules["shop"] = sys.modules[__name__]
    example = {}
    exec((Path(__file__).parents[3] / "docs/steps.md").read_text().split("```python")[1].split("```")[0], example)

    class Watched:
        prompt = run.prompt

        def step(self, key, function, **options):
            stand_still_at(f"before {key}", run.text)
            result = run.step(key, lambda: (function(), stand_still_at(f"inside {key}", run.text))[0], **options)
            stand_still_at(f"after {key}", run.text)
            return result

    return example["answer"](Watched())


def nesting(run):
    refused = 0
    for number, inner in enumerate([run.take, lambda: run.step("inner", list)]):
        try:
            run.step(f"outer-{number}", inner, safe=True)
        except RuntimeError:
            refused += 1
    return f"{refused} refused"


async def branching(run):
    if run.text == "nesting":
        return await asyncio.to_thread(nesting, run)

    async def branch(name, length):
        for number in range(length):
            await run.step(f"{name}{number}", lambda number=number: effect(f"{name}{number}"))

    async def effect(key):
        await asyncio.sleep(0.05)
        note(f"{run.text}: {key}")

    async def short():
        await branch("a", 1)
        await asyncio.to_thread(stand_still_at, "branches", run.text)
        return await run.step("last", lambda: (1, {2: 3}))

    await run.emit("On it", key="hello" if run.text == "branches" else None)
    last, _ = await asyncio.gather(short(), branch("b", 5))
    await asyncio.to_thread(stand_still_at, "unkeyed", run.text)
    return repr(last)
