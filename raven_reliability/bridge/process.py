"""The gateway's process, in Raven's interpreter: check Raven and the service, then run Raven on top of the bridge."""

import asyncio
import json
import os
import sys
from argparse import ArgumentParser
from collections.abc import Mapping
from contextlib import suppress

from raven_reliability.bridge import locks
from raven_reliability.bridge.host import Host
from raven_reliability.bridge.internals.gateway import enabled_adapters, run_gateway
from raven_reliability.bridge.internals.hooks import check_hooks
from raven_reliability.bridge.link import Link
from raven_reliability.bridge.names import check_grants
from raven_reliability.bridge.signals import Signals
from raven_reliability.client import Client, Refused
from raven_reliability.errors import SetupError
from raven_reliability.work.environment import TOKEN, URL, Setup


def main() -> None:
    parser = ArgumentParser(allow_abbrev=False, add_help=False)
    parser.add_argument("--config")
    parser.add_argument("--agent", default="raven")
    parser.add_argument("--list-adapters", action="store_true")
    parser.add_argument("--restart-with", type=json.loads, default=[sys.executable, *sys.orig_argv[1:]])
    options, others = parser.parse_known_args()
    environment = dict(os.environ)  # before Raven's libraries add to it
    max_lengths = enabled_adapters(options.config)
    if options.list_adapters:
        print(json.dumps(max_lengths))
        return
    setup = Setup()
    client = Client(setup.url, setup.token(options.agent))
    for name in os.environ.keys() - setup.inherited(passed=os.environ):  # our tokens, which no tool may inherit
        del os.environ[name]
    if not os.environ.get(URL):
        locks.show_gateway(options.agent)
    check_hooks(max_lengths)
    asyncio.run(_check_service(client, options.agent, max_lengths))
    code, restarting = _run(client, options.agent, others + (["--config", options.config] if options.config else []))
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):  # Ctrl-C also ends whatever our output is piped to
            stream.flush()
    if restarting:
        os.execve(options.restart_with[0], options.restart_with, environment)
    os._exit(code)  # a native library of Raven's crashes during the interpreter's own exit


async def _check_service(client: Client, agent: str, max_lengths: Mapping[str, int]) -> None:
    """A service that is down is waited for. No adapter has started, so no message is taken meanwhile."""
    try:
        async with client:
            granted = await client.call("GET", "/client")
    except Refused as refusal:
        if refusal.status == 401:
            fix = f"Set {TOKEN} to the token of [clients.{agent}], or reload the service if that table is new."
            raise SetupError(f"The service at {client.url} does not know this token. {fix}") from None
        raise SetupError(f"Cannot use the service at {client.url}: {refusal.detail}.") from None
    check_grants(granted, agent, max_lengths)


def _run(client: Client, agent: str, arguments: list[str]) -> tuple[int, bool]:
    """Returns the exit code, and whether a restart was asked for."""
    links: list[Link] = []
    signals = Signals()

    def join(host: Host) -> Link:
        links.append(Link(client, agent, host))
        signals.install(links[-1].leave)
        return links[-1]

    code = run_gateway(arguments, join)
    signals.interrupt_tools()
    return code, bool(links) and links[-1].restarting
