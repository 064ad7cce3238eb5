"""What the drill shows: progress on standard error, and the result on standard output."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from rich import box
from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Column, Table

from raven_reliability.drill.evidence import TALKS, Evidence
from raven_reliability.drill.judge import Judgement
from raven_reliability.drill.scenario import Plan

EXAMPLES = 5
MEANINGS = {
    "lost": "acknowledged, but its ending never reached its sender",
    "repeated": "a second turn, side effect, reply or notice",
    "reordered": "run or answered after a later message",
    "stranded": "left unfinished, or with a placeholder or draft showing",
    "leaked": "its words or its address are in a log",
}
SUMMARY = """\
{acknowledged} messages acknowledged, {posted_again} posts repeated, {replied} replies, {placeholders} placeholders.
{faults} faults: {interrupted} turns interrupted and their senders told, {run_again} run again.
{conversed} more messages on channels that steer: {merged} merged into a run, {drafts} drafts, {questions} questions.
{told} of all {everyone} messages got a notice ({share:.2%}), {told_despite_steps} of them from the agent with steps.
{files} files went to an agent and came back, and their bytes were compared.
{sent_again} sends repeated under the same id, which a receiver shows once. {marked} marked as a possible repeat.
{finished_in_outage} runs finished while the database was away, and {bystanders} ran beside a misbehaving agent.
{reloaded} runs went on through a reload."""
ACROSS_NODES = """\
{started_together} nodes started at once on an empty database. {takeovers} takeovers from a dead or frozen node.
{crash_recoveries} crash recoveries of PostgreSQL. {cut_before_commit} connections cut before a COMMIT arrived, \
{cut_after_commit} before its answer."""


@contextmanager
def progress(plan: Plan, evidence: Evidence) -> Iterator[Callable[[str], None]]:
    """Yields a function that prints a line for each step. A terminal also gets running totals below them."""
    console, started_at = _console(stderr=True), time.monotonic()
    spinner = Spinner("dots")

    def line(step: str) -> str:
        acknowledged = len({ack.message.name for ack in evidence.acks[:] if ack.message.channel not in TALKS})
        answered = len({call.name for call in evidence.calls[:] if call.is_ending and call.channel not in TALKS})
        return f"{time.monotonic() - started_at:4.0f} s  {step:<18}{acknowledged:5} acknowledged {answered:5} answered"

    def totals() -> Spinner:
        spinner.update(text=line("")[2:])
        return spinner

    where = "a scratch service" if plan.nodes == 1 else f"{plan.nodes} scratch nodes and a scratch PostgreSQL"
    console.print(f"Drill with seed {plan.seed}, on {where}. Your own data is not touched.")
    with Live(console=console, get_renderable=totals, transient=True, auto_refresh=console.is_terminal):
        yield lambda step: console.print(line(step))


def show(plan: Plan, evidence: Evidence, judgement: Judgement, kept: Path | None) -> None:
    console = _console()
    table = Table("Check", Column("Messages", justify="right"), "Meaning", box=box.SIMPLE_HEAD, pad_edge=False)
    for kind, found in judgement.findings.items():
        table.add_row(kind, str(len(found)), MEANINGS[kind], style="bold red" if found else None)
    console.print(table)
    counts = judgement.counts
    everyone = counts["acknowledged"] + counts["conversed"]
    console.print(
        SUMMARY.format(
            faults=len(evidence.faults), everyone=everyone, share=counts["told"] / max(everyone, 1), **counts
        )
    )
    if plan.nodes > 1:
        console.print(ACROSS_NODES.format(**evidence.witnessed))
    console.print()
    for kind, found in judgement.findings.items():
        for name, why in islice(found.items(), EXAMPLES):
            console.print(f"{kind} {name}: {why}")
    if judgement.trouble:
        console.print(f"The drill is incomplete. {judgement.trouble}")
    if judgement.passed:
        console.print("Passed.", style="bold green")
    else:
        console.print(f"Failed, with --seed {plan.seed}. The evidence and logs are in {kept}", style="bold red")


def show_json(plan: Plan, evidence: Evidence, judgement: Judgement, kept: Path | None) -> None:
    totals = {kind: len(found) for kind, found in judgement.findings.items()}
    result = {"passed": judgement.passed, "seed": plan.seed, **totals, **judgement.counts, "faults": evidence.faults}
    result |= {"nodes": plan.nodes, **(evidence.witnessed if plan.nodes > 1 else {})}
    details = {"findings": judgement.findings, "trouble": judgement.trouble, "kept": kept and str(kept)}
    print(json.dumps(result | details, indent=2))


def _console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
