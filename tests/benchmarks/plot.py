"""`python -m tests.benchmarks.plot FIGURES.json PLOT.png` draws the comparison with the peers."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

NAMES = {"postgresql": "Ours, PostgreSQL", "sqlite": "Ours, SQLite", "dbos": "DBOS", "procrastinate": "Procrastinate"}
COLOURS = ["#1f66ad", "#6fa3d6", "#8a8f94", "#8a8f94"]
PANELS = [
    ("Drain, turns a second\n(more is better)", "drain_turns_per_second", "2000"),
    ("Idle, POST to webhook, p50 ms\n(less is better)", "idle", "p50_ms"),
    ("1,000 slow turns, MB\n(less is better)", "1000_turns_of_5_seconds", "megabytes"),
]

figures = json.loads(Path(sys.argv[1]).read_text())
plot = Figure(figsize=(10, 2.6), layout="constrained")
for axes, (title, benchmark, key) in zip(plot.subplots(1, len(PANELS), sharey=True), PANELS, strict=True):
    bars = axes.barh(list(NAMES.values()), [figures[benchmark][name][key] for name in NAMES], color=COLOURS)
    axes.bar_label(bars, fmt="{:,.0f}", padding=3)
    axes.set_title(title, fontsize=10, loc="left")
    axes.set(xticks=[], ylim=(3.6, -0.6), xmargin=0.18)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
plot.savefig(sys.argv[2], dpi=130)
