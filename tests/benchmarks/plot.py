"""`python -m tests.benchmarks.plot FIGURES.json PLOT.png` draws the comparison with the peers."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

NAMES = {
    "postgresql": "Ours, PostgreSQL",
    "sqlite": "Ours, SQLite",
    "dbos": "DBOS",
    "procrastinate": "Procrastinate",
    "restate": "Restate",
}
COLOURS = ["#1f66ad", "#6fa3d6", *["#8a8f94"] * 3]
PANELS = [
    ("With a model: drain, turns a second\n(more is better)", "paths", "drain_per_second"),
    ("Posted to answered, a second\n(more is better)", "paths", "posted_per_second"),
    ("Idle, POST to webhook, p50 ms\n(less is better)", "idle", "p50_ms"),
    ("1,000 slow turns, MB\n(less is better)", "1000_turns_of_5_seconds", "megabytes"),
]

figures = json.loads(Path(sys.argv[1]).read_text())
figures["paths"] = {name: paths["openai"] for name, paths in figures["paths"].items()}
plot = Figure(figsize=(12, 2.8), layout="constrained")
for axes, (title, benchmark, key) in zip(plot.subplots(1, len(PANELS), sharey=True), PANELS, strict=True):
    values = [figures[benchmark].get(name, {}).get(key, 0) for name in NAMES]
    bars = axes.barh(list(NAMES.values()), values, color=COLOURS)
    axes.bar_label(bars, [f"{value:,.0f}" if value else "not measured" for value in values], padding=3)
    axes.set_title(title, fontsize=10, loc="left")
    axes.set(xticks=[], ylim=(4.6, -0.6), xmargin=0.18)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
plot.savefig(sys.argv[2], dpi=130)
