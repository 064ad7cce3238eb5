"""From a Weixin message to its reply, with a model that answers at once: Raven's stock gateway beside ours."""

import os
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tests.benchmarks.rig import median
from tests.bridge.raven.rig import OURS, STOCK, rig_in

WARM_UP, TURNS = 3, 40


def measure(postgres, runs):
    if not os.environ.get("RAVEN_PYTHON"):
        print("Skipped: set RAVEN_PYTHON to an interpreter that has Raven.", file=sys.stderr)
        return {}
    gateways = {"stock": (STOCK, None), "sqlite": (OURS, None), "postgresql": (OURS, postgres.url)}
    return {"raven_reply_milliseconds": median(runs, side_by_side, gateways)}


def side_by_side(gateways):
    """They take turns, so that a drift in the machine's speed falls on all alike."""
    with ExitStack() as stack:
        rigs = {}
        for name, (program, postgres_url) in gateways.items():
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            rigs[name] = stack.enter_context(rig_in(folder, ["weixin"], postgres_url))
            rigs[name].start(program)
        # A new chat each time, so that no history grows.
        rounds = [{name: reply(rig, f"person{n}") for name, rig in rigs.items()} for n in range(WARM_UP + TURNS)]
    return {name: 1000 * statistics.median(one[name] for one in rounds[WARM_UP:]) for name in gateways}


def reply(rig, chat):
    written_at = time.perf_counter()
    rig.say(chat)
    assert rig.hears(chat) == [f"done {chat}"]
    time.sleep(0.1)  # what follows a reply must not be counted in the next
    return rig.weixin.shown_at[chat] - written_at
