import json
import shutil
import sys
from argparse import ArgumentParser
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from outbox.management.base import OperatorCommand
from turns.monitoring.concerns import span
from turns.monitoring.overview import read_overview
from turns.monitoring.report import as_plain_data


class Command(OperatorCommand):
    help = "Show what needs a person, and who is waiting on each channel and agent."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--json", action="store_true", dest="as_json")
        parser.add_argument("--check", action="store_true", help="Exit with 1 if anything needs a person.")

    def handle(self, *args: Any, as_json: bool, check: bool, **options: Any) -> None:
        report = as_plain_data(read_overview())
        self.stdout.write(json.dumps(report, indent=2) if as_json else _readable(report, self.stdout.isatty()))
        if check and report["concerns"]:
            sys.exit(1)


def _readable(report: dict[str, Any], colours: bool) -> str:
    console = Console(width=shutil.get_terminal_size((200, 24)).columns, force_terminal=colours, markup=False)
    with console.capture() as output:
        for concern in report["concerns"]:
            age = f" (for {_span(concern['seconds'])})" if concern["seconds"] else ""
            console.print(Text.assemble((f"! {concern['title']}", "bold red"), age))
            console.print(Text(f"  {concern['cause']} {concern['advice']}"))
        if not report["concerns"]:
            console.print(Text("Nothing needs a person.", "green"))
        console.print(Text(f"Workers running: {report['workers']}"))
        console.print(_turns(report["channels"]), _deliveries(report["channels"]), _agents(report["agents"]))
    return output.get().rstrip()


def _turns(channels: dict[str, Any]) -> Table:
    table = _table("Channel", "Health", "Waiting", "Running", "Asking", "Interrupted", "Failed in\nlast hour")
    for name, channel in channels.items():
        health = channel["health"] + (f" ({channel['code']})" if channel["code"] else "")
        table.add_row(name, health, *(f"{count:,}" for count in [*channel["turns"].values(), channel["failed_turns"]]))
    return table


def _deliveries(channels: dict[str, Any]) -> Table:
    table = _table("Channel", "Kind", "Unsent deliveries", "Failed deliveries", "Oldest wait")
    for name, channel in channels.items():
        counts = (f"{channel[key]:,}" for key in ("unsent_deliveries", "failed_deliveries"))
        table.add_row(name, channel["kind"], *counts, _span(channel["oldest_wait_seconds"]))
    return table


def _agents(agents: dict[str, Any]) -> Table:
    table = _table("Agent", "Kind", "Waiting", "Running", "Oldest wait")
    for name, agent in agents.items():
        counts = (f"{agent['turns'][state]:,}" for state in ("waiting", "running"))
        table.add_row(name, agent["kind"], *counts, _span(agent["oldest_wait_seconds"]))
    return table


def _table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for position, heading in enumerate(headings):
        table.add_column(heading, justify="left" if position < 2 else "right", overflow="fold")
    return table


def _span(seconds: float) -> str:
    return span(seconds) if seconds else "-"
