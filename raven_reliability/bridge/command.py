"""`raven-reliability-gateway`: check Raven and the service, then start Raven's gateway on top of the bridge."""

import asyncio
import os
import signal
import sys
from argparse import ArgumentParser
from collections.abc import Mapping

from raven_reliability.bridge import internals
from raven_reliability.bridge.host import Host
from raven_reliability.bridge.link import Link
from raven_reliability.bridge.names import check_grants, config_lines
from raven_reliability.client import Client, Refused
from raven_reliability.errors import SetupError
from raven_reliability.work.environment import TOKEN, Setup


def main() -> None:
    parser = ArgumentParser(
        prog="raven-reliability-gateway",
        description="Run Raven's gateway on top of the service. Other options go to `raven gateway`.",
        allow_abbrev=False,
    )
    parser.add_argument("--config", metavar="FILE", help="Raven's config.json")
    parser.add_argument("--agent", default="raven", metavar="NAME", help="its name in config.toml (raven)")
    parser.add_argument("--print-config", action="store_true", help="print the lines for the service's config.toml")
    options, others = parser.parse_known_args()
    try:
        max_lengths = internals.enabled_adapters(options.config)
        if options.print_config:
            print(config_lines(options.agent, max_lengths))
            return
        internals.check_hooks(max_lengths)
        setup = Setup()
        client = Client(setup.url, setup.token(options.agent))
        asyncio.run(_check_service(client, options.agent, max_lengths))
        _run(client, options.agent, others + (["--config", options.config] if options.config else []))
    except SetupError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


async def _check_service(client: Client, agent: str, max_lengths: Mapping[str, int]) -> None:
    """A service that is down is waited for. No adapter has started, so no message is taken meanwhile."""
    try:
        async with client:
            granted = await client.call("GET", "/client")
    except Refused as refusal:
        if refusal.status == 401:
            fix = f"Set {TOKEN} to the token of [clients.{agent}], or restart the service if that table is new."
            raise SetupError(f"The service at {client.url} does not know this token. {fix}") from None
        raise SetupError(f"Cannot use the service at {client.url}: {refusal.detail}.") from None
    check_grants(granted, agent, max_lengths)


def _run(client: Client, agent: str, arguments: list[str]) -> None:
    environment = dict(os.environ)
    os.environ.pop(TOKEN, None)  # Raven's shell tool passes its environment on
    links: list[Link] = []

    def join(host: Host) -> Link:
        links.append(Link(client, agent, host))
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, links[-1].leave)
        return links[-1]

    code = internals.run_gateway(arguments, join)
    sys.stdout.flush()
    sys.stderr.flush()
    if links and links[-1].restarting:
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
    os._exit(code)  # a native library of Raven's crashes during the interpreter's own exit
