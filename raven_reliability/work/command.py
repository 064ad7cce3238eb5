"""The arguments of `work`, and its life from the first claim to the drain."""

import asyncio
import logging
import shutil
import signal
from argparse import ArgumentParser, Namespace
from contextlib import suppress

from raven_reliability import logs
from raven_reliability.client import Client, Failure, Job, Refused, Reply, work
from raven_reliability.errors import SetupError
from raven_reliability.work import process
from raven_reliability.work.environment import Setup, ids
from raven_reliability.work.files import RunFiles
from raven_reliability.work.folders import remove_abandoned, temporary_folder

log = logging.getLogger("raven_reliability.work")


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
    add("--concurrency", type=int, default=4, metavar="N", help="commands at once (4)")
    add("--drain-seconds", type=float, default=25, metavar="S", help="time left to commands after SIGTERM (25)")
    add("--pass-env", action="append", default=[], metavar="NAME", help="a configured secret that COMMAND needs too")
    add("--show-stderr", action="store_true", help="pass on COMMAND's standard error, which may quote messages")
    add("command", nargs="+", metavar="COMMAND", help="run as it stands, with no shell")
    options = parser.parse_args(argv)
    if options.concurrency < 1 or not options.drain_seconds >= 0:
        parser.error("--concurrency must be at least 1, and --drain-seconds at least 0")
    return options


async def _serve(client: Client, options: Namespace, env: dict[str, str]) -> None:
    async def answer(job: Job) -> Reply | Failure:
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

    def drain() -> None:
        log.info("work.draining")
        loop.call_later(0 if stop.is_set() else options.drain_seconds, working.cancel)
        stop.set()

    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    async with client:
        working = asyncio.create_task(
            work(client, options.agent, answer, concurrency=options.concurrency, defer_start=True, stop=stop)
        )
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, drain)
        log.info("work.started", extra={"fields": {"agent": options.agent}})
        with suppress(asyncio.CancelledError):  # the leases of what was cut short lapse, and recovery decides
            await working
