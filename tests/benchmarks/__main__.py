import argparse
import json
import sys
from pathlib import Path

from tests.benchmarks import drain, history, pickup, polls, render, slack, slow
from tests.harness.postgres import Cluster

BENCHMARKS = {
    "drain": drain.measure,
    "slow": slow.measure,
    "pickup": pickup.measure,
    "polls": polls.measure,
    "render": render.measure,
    "slack": slack.measure,
    "history": history.measure,
}

parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description="Measure the real service.")
parser.add_argument("name", nargs="?", choices=BENCHMARKS, help="By default, all of them.")
parser.add_argument("--json", type=Path, metavar="FILE", help="Also write the figures here.")
parser.add_argument("--runs", type=int, default=3, help="Each figure is the median of this many.")
options = parser.parse_args()

figures = {}
with Cluster() as postgres:
    for name in [options.name] if options.name else BENCHMARKS:
        print(f"Measuring {name}…", file=sys.stderr)
        figures |= BENCHMARKS[name](postgres, options.runs)
print(json.dumps(figures, indent=2))
if options.json:
    options.json.write_text(json.dumps(figures, indent=2))
