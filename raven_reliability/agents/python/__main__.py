"""An agent's process, under its keeper. Only `launch` starts it.

multiprocessing's `spawn` imports the main module again in each child, unless it has this name.
"""

import io
import json
import logging
import os
import pkgutil
import socket
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from raven_reliability import logs
from raven_reliability.agents.python import keeper, signals, wire

log = logging.getLogger("raven_reliability.agents")


def main(
    target: str, folders: list[str], log_settings: list[str], threads: int, line: int, gate: int, locks: list[int]
) -> None:
    """With no `threads`, it only checks the target."""
    keeper.fork_agent(agents_own=[line, gate], keepers_own=locks)
    signals.outlast_shutdown()
    logs.configure(*log_settings)
    logs.catch_the_uncaught()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # a kill would lose what is buffered
    sys.path += [folder for folder in folders if folder not in sys.path]
    worker, way_in = _kept_from_children(line), _kept_from_children(gate)
    worker.sendall(wire.encode("born", os.getpid()))

    def leave(problem: str | None) -> NoReturn:
        worker.sendall(wire.encode("loaded", problem))
        os._exit(0)

    try:
        function: Callable[..., Any] = pkgutil.resolve_name(target)
    except BaseException as error:
        if threads:
            log.exception("agent.import_failed", extra={"fields": {"target": target}})
        missing = f" {error.name!r}" if isinstance(error, ImportError | AttributeError) and error.name else ""
        advice = 'write "module.function", with the module installed or beside config.toml'
        leave(f"cannot be imported ({type(error).__name__}{missing}); {advice}")
    if not callable(function):
        leave("is not a function")
    if not threads:
        leave(None)

    from raven_reliability.agents.python.calls import Calls  # most of a start's time, which a check can save

    Calls(function, threads, worker, way_in).serve()


def _kept_from_children(descriptor: int) -> socket.socket:
    def let_go() -> None:
        if end.fileno() >= 0:
            os.close(end.detach())  # `close` would wait for the file that reads from it

    end = socket.socket(fileno=descriptor)
    end.set_inheritable(False)
    os.register_at_fork(after_in_child=let_go)
    return end


main(**json.loads(sys.argv.pop()))
