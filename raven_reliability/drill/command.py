"""`raven-reliability drill`."""

import asyncio
import json
import logging
import secrets
import shutil
import signal
import sys
import tempfile
from argparse import ArgumentParser
from dataclasses import asdict
from pathlib import Path

from raven_reliability.drill import report
from raven_reliability.drill.evidence import Evidence
from raven_reliability.drill.faults import FAULTS, FAULTS_ACROSS_NODES, faults_for
from raven_reliability.drill.judge import judge
from raven_reliability.drill.scenario import Plan, Scenario
from raven_reliability.errors import SetupError

MAX_NODES = 16  # 13 connections each, of the scratch cluster's 300


def main(argv: list[str]) -> int:
    plan, as_json = _parse(argv)
    logging.getLogger("raven_reliability.client").setLevel(logging.ERROR)  # outages are the point here
    try:
        folder = Path(tempfile.mkdtemp(prefix="raven-drill-"))
    except OSError as error:
        raise SetupError(f"Cannot make a scratch folder: {error.strerror}. Set TMPDIR.") from None
    kept = None
    try:
        evidence = asyncio.run(_gather(plan, folder))
        judgement = judge(evidence)
        if not judgement.passed:
            kept = folder
            (folder / "evidence.json").write_text(json.dumps(asdict(evidence), indent=1))
    except asyncio.CancelledError:
        print("Stopped before the end; nothing was judged.", file=sys.stderr)
        return 130
    finally:
        if not kept:
            shutil.rmtree(folder)
    (report.show_json if as_json else report.show)(plan, evidence, judgement, kept)
    return 0 if judgement.passed else 1


async def _gather(plan: Plan, folder: Path) -> Evidence:
    evidence = Evidence()
    with report.progress(plan, evidence) as announce:
        task = asyncio.create_task(Scenario(plan, folder, evidence, announce).run())
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:  # respect nohup
                asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        await task
    return evidence


def _parse(argv: list[str]) -> tuple[Plan, bool]:
    parser = ArgumentParser(
        prog="raven-reliability drill",
        description="Send messages to a scratch service while killing it, then check that each was answered once.",
    )
    add = parser.add_argument
    add("--seed", type=int, default=secrets.randbelow(1_000_000), help="Fixes faults and traffic. Default: random.")
    add("--seconds", type=float, default=45, help="How long faults and traffic go on. Default: 45.")
    add("--turns", type=int, default=300, help="Messages to spread over that time. Default: 300.")
    add("--nodes", type=int, default=1, help="Services to run. Several share a scratch PostgreSQL. Default: 1.")
    add("--faults", type=int, default=0, metavar="N", help="Go on until this many have struck. Default: one of each.")
    names = f"One node: {', '.join(FAULTS)}. Several: {', '.join(FAULTS_ACROSS_NODES)}."
    add("--fault", action="append", default=[], metavar="NAME", help=f"Only this; repeatable. {names}")
    add("--json", action="store_true", help="Print the result as JSON.")
    options = parser.parse_args(argv)
    if not 0 <= options.seconds <= 86400:
        parser.error("--seconds must be from 0 to 86400")
    if not 0 <= options.turns <= 100_000:
        parser.error("--turns must be from 0 to 100000")
    if not 1 <= options.nodes <= MAX_NODES:
        parser.error(f"--nodes must be from 1 to {MAX_NODES}")
    if not 0 <= options.faults <= 10_000:
        parser.error("--faults must be from 0 to 10000")
    known = faults_for(options.nodes)
    if not set(options.fault) <= set(known):
        parser.error(f"with --nodes {options.nodes}, --fault must be one of {', '.join(known)}")
    faults = [name for name in known if name in (options.fault or known)]
    return Plan(options.seed, options.seconds, options.turns, faults, options.faults, options.nodes), options.json
