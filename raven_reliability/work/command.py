"""The arguments of `work`, and its life from the first claim to the drain."""

import asyncio
import logging
import shutil
import signal
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from functools import partial
from pathlib import Path

from raven_reliability import logs
from raven_reliability.client import Client, Failure, Job, Refused, Reply, work
from raven_reliability.client.stops import OnStopped
from raven_reliability.client.worker import Handler
from raven_reliability.config import home
from raven_reliability.errors import SetupError
from raven_reliability.work import process
from raven_reliability.work.environment import Setup, ids
from raven_reliability.work.files import RunFiles
from raven_reliability.work.folders import remove_abandoned, temporary_folder

log = logging.getLogger("raven_reliability.work")

ACP_OPTIONS = ("folder", "max_sessions", "answer_seconds")


def main(argv: list[str]) -> int:
    options = _parse(argv)
    if not shutil.which(options.command[0]):
        raise SetupError(f"Cannot run {options.command[0]!r}: it is not on the PATH, or not executable.")
    setup = Setup()
    client = Client(setup.url, setup.token(options.agent))
    logs.configure("info", "text")
    logs.catch_the_uncaught()
    remove_abandoned()
    try:
        asyncio.run(_serve(client, options, setup.inherited(options.pass_env)))
    except Refused as refusal:
        raise SetupError(f"Cannot work for the agent {options.agent}: {refusal.detail}.") from None
    return 0


def _parse(argv: list[str]) -> Namespace:
    parser = ArgumentParser(
        prog="raven-reliability work",
        usage="%(prog)s --agent NAME [options] -- COMMAND [ARGUMENT ...]",
        description="Run COMMAND once for each turn. The message is its input, and its output is the reply.",
    )
    add = parser.add_argument
    add("--agent", required=True, metavar="NAME", help='an agent with kind = "pull"')
    add("--concurrency", type=int, default=4, metavar="N", help="turns at once (4)")
    add("--drain-seconds", type=float, default=25, metavar="S", help="time left to commands after SIGTERM (25)")
    add("--pass-env", action="append", default=[], metavar="NAME", help="a configured secret that COMMAND needs too")
    add("--show-stderr", action="store_true", help="pass on COMMAND's standard error, which may quote messages")
    add("command", nargs="+", metavar="COMMAND", help="run as it stands, with no shell")
    add = parser.add_argument_group("an agent that speaks the Agent Client Protocol").add_argument
    add("--acp", action="store_true", help="keep COMMAND running, with a session for each conversation")
    add("--folder", type=Path, metavar="DIR", help="where it works and may send files from (one for each session)")
    add("--max-sessions", type=int, default=50, metavar="N", help="idle sessions to keep open (50)")
    add("--answer-seconds", type=float, default=240, metavar="S", help="time to answer its questions (240)")
    options = parser.parse_args(argv)
    if options.concurrency < 1 or not options.drain_seconds >= 0:
        parser.error("--concurrency must be at least 1, and --drain-seconds at least 0")
    if not options.acp and any(getattr(options, name) != parser.get_default(name) for name in ACP_OPTIONS):
        parser.error("--folder, --max-sessions and --answer-seconds need --acp")
    if options.max_sessions < 1 or not 2 <= options.answer_seconds <= 86400:
        parser.error("--max-sessions must be at least 1, and --answer-seconds from 2 to 86400")
    if options.folder:
        options.folder = options.folder.resolve()
        if not options.folder.is_dir() or home.location().resolve().is_relative_to(options.folder):
            parser.error("--folder must be a folder that does not hold the data directory: its files can be sent")
    return options


async def _serve(client: Client, options: Namespace, env: dict[str, str]) -> None:
    async with client:
        if not options.acp:
            return await _work(client, options, partial(_run_command, options, env))
        from raven_reliability.work import acp  # its library takes a second to import

        launch = acp.Launch(options.command, env, options.show_stderr)
        settings = acp.Settings(**{name: getattr(options, name) for name in ACP_OPTIONS})
        async with acp.serving(client, options.agent, launch, settings) as jobs:
            return await _work(client, options, jobs.answer, jobs.stop)


async def _run_command(options: Namespace, env: dict[str, str], job: Job) -> Reply | Failure:
    if job.mode == "resume":  # another kind of worker left that handle, and running afresh could repeat effects
        return Failure("session_gone")
    async with temporary_folder() as folder:
        files = RunFiles(folder)
        prompt = "\n".join([job.prompt, *await files.bring(job)])
        await job.start()
        show, its_env = job.draft if job.shows_drafts else None, env | ids(job) | files.environment
        result = await process.run(options.command, prompt, its_env, show, show_stderr=options.show_stderr)
        if isinstance(result, Reply):
            result = Reply(result.text, await asyncio.to_thread(files.left))
    code = result.code if isinstance(result, Failure) else None
    log.info("command.ended", extra={"fields": {"turn": job.turn_id, "code": code}})
    return result


async def _work(client: Client, options: Namespace, answer: Handler, on_stopped: OnStopped | None = None) -> None:
    def drain() -> None:
        log.info("work.draining")
        loop.call_later(0 if stop.is_set() else options.drain_seconds, working.cancel)
        stop.set()

    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    working = asyncio.create_task(
        work(
            client,
            options.agent,
            answer,
            concurrency=options.concurrency,
            defer_start=True,
            stop=stop,
            on_stopped=on_stopped,
        )
    )
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, drain)
    log.info("work.started", extra={"fields": {"agent": options.agent}})
    with suppress(asyncio.CancelledError):  # the leases of what was cut short lapse, and recovery decides
        await working
