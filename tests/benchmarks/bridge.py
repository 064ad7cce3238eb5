"""From a Weixin message to its reply, with a model that answers at once: Raven's stock gateway beside ours."""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks.rig import median
from tests.bridge.raven.rig import OURS, STOCK, rig_in

WARM_UP, TURNS = 3, 20


def measure(postgres, runs):
    if not os.environ.get("RAVEN_PYTHON"):
        print("Skipped: set RAVEN_PYTHON to an interpreter that has Raven.", file=sys.stderr)
        return {}
    gateways = {"stock": (STOCK, None), "sqlite": (OURS, None), "postgresql": (OURS, postgres.url)}
    return {"raven_reply_milliseconds": {name: median(runs, reply, *how) for name, how in gateways.items()}}


def reply(program, postgres_url):
    with tempfile.TemporaryDirectory() as folder, rig_in(Path(folder), ["weixin"], postgres_url) as rig:
        rig.start(program)
        seconds = []
        for number in range(WARM_UP + TURNS):
            chat = f"person{number}"  # a new one each time, so that no history grows
            written_at = time.perf_counter()
            rig.say(chat)
            assert rig.hears(chat) == [f"done {chat}"]
            seconds.append(rig.weixin.shown_at[chat] - written_at)
            time.sleep(0.2)  # what follows a reply must not be counted in the next
        return 1000 * statistics.median(seconds[WARM_UP:])
