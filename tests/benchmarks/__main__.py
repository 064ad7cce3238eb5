import argparse
import json
import sys
from pathlib import Path

from tests.benchmarks import (
    acceptance,
    bridge,
    drain,
    files,
    history,
    idle,
    kinds,
    paths,
    pickup,
    polls,
    render,
    slack,
    slow,
    soak,
    streams,
)
from tests.harness.postgres import Cluster

BENCHMARKS = {
    "drain": drain.measure,
    "paused": drain.measure_beside_paused,
    "paths": paths.measure,
    "kinds": kinds.measure,
    "acceptance": acceptance.measure,
    "idle": idle.measure,
    "slow": slow.measure,
    "crowd": slow.measure_crowd,
    "streams": streams.measure,
    "stream-rows": streams.measure_rows,
    "files": files.measure,
    "pickup": pickup.measure,
    "polls": polls.measure,
    "slack": slack.measure,
    "render": render.measure,
    "bridge": bridge.measure,
    "history": history.measure,
    "bulk": history.measure_bulk,
    "soak": soak.measure,
}

parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description="Measure the real service.")
parser.add_argument("name", nargs="?", choices=BENCHMARKS, help="By default, all but the soak.")
parser.add_argument("--json", type=Path, metavar="FILE", help="Also write the figures here.")
parser.add_argument("--runs", type=int, default=3, help="Each figure is the median of this many.")
options = parser.parse_args()

figures = {}
with Cluster() as postgres:
    for name in [options.name] if options.name else [name for name in BENCHMARKS if name != "soak"]:
        print(f"Measuring {name}…", file=sys.stderr)
        figures |= BENCHMARKS[name](postgres, options.runs)
        if options.json:
            options.json.write_text(json.dumps(figures, indent=2))
print(json.dumps(figures, indent=2))
