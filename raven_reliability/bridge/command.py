"""`raven-reliability-gateway`: get the service ready, then become Raven's interpreter, running the bridge."""

import json
import os
import re
import sys
from argparse import ArgumentParser, Namespace

from raven_reliability.bridge import interpreter, service
from raven_reliability.bridge.names import config_lines
from raven_reliability.errors import SetupError


def main() -> None:
    parser = ArgumentParser(
        prog="raven-reliability-gateway",
        description="Run Raven's gateway on top of the service, which is set up and started if need be. "
        "Other options go to `raven gateway`.",
        allow_abbrev=False,
    )
    parser.add_argument("--config", metavar="FILE", help="Raven's config.json")
    parser.add_argument("--agent", default="raven", metavar="NAME", help="its name in config.toml (raven)")
    parser.add_argument("--python", metavar="FILE", help="Raven's interpreter (that of `raven` on PATH)")
    parser.add_argument("--no-start", action="store_true", help="wait for the service, which something else starts")
    parser.add_argument("--print-config", action="store_true", help="print the lines for config.toml, and exit")
    parser.add_argument("--stop-service", action="store_true", help="stop the service that it started, and exit")
    options, others = parser.parse_known_args()
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,54}", options.agent):  # with "-whatsapp", a name's 64
        parser.error("--agent takes an ASCII letter or digit, then up to 54 of those, dots, dashes or _")
    try:
        if options.stop_service:
            service.stop()
        else:
            _run(options, others)
    except SetupError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


def _run(options: Namespace, others: list[str]) -> None:
    python = interpreter.find(options.python)
    config = ["--config", options.config] if options.config else []
    max_lengths = interpreter.enabled_adapters(python, config)
    if options.print_config:
        print(config_lines(options.agent, max_lengths))
        return
    service.prepare(options.agent, max_lengths, may_start=not options.no_start)
    # From the top, so that /restart meets whatever has been installed or enabled since.
    again = json.dumps([sys.executable, "-P", "-m", "raven_reliability.bridge.command", *sys.argv[1:]])
    os.execv(python, interpreter.command(python, "--agent", options.agent, "--restart-with", again, *config, *others))


if __name__ == "__main__":
    main()
