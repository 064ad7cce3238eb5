"""The two halves of the service, as a process that was forked from `serve` becomes one of them."""

import asyncio
import gc
import importlib
import socket
from collections.abc import Callable
from typing import NamedTuple

from django.conf import settings

from raven_reliability import logs
from raven_reliability.config.loading import Source


class Half(NamedTuple):
    main: Callable[[], None]
    descriptors: tuple[int, ...]  # that it inherits

    def run(self, source: Source) -> None:
        """After a reload, `serve` itself still has the settings that it started with."""
        made = vars(module := importlib.import_module(settings.SETTINGS_MODULE))
        made["CONFIG_SOURCE"] = source
        importlib.reload(module)
        for name in filter(str.isupper, made):
            setattr(settings, name, made[name])
        logs.set_level(settings.CONFIG.server.log_level)
        gc.set_threshold(20_000)  # a batch makes thousands of short-lived objects, and few cycles
        self.main()


Halves = dict[str, Half]  # by role


# `serve` imports a half's code, so that each fork runs one release, whatever has been installed since.


def workers_half(claim: tuple[int, ...]) -> Halves:
    from raven_reliability.worker.shift import run_cluster

    return {"workers": Half(run_cluster, claim)}


def web_half(listener: socket.socket) -> Halves:
    """`serve` keeps the port open, and a queue through which one web process passes connections to the next."""
    from raven_reliability.web.relay import Relay
    from raven_reliability.web.server import serve

    def answer() -> None:
        port, *queue = (socket.socket(fileno=descriptor) for descriptor in descriptors)
        asyncio.run(serve(port, Relay(*queue)))

    for module in (settings.ROOT_URLCONF, *(name.rpartition(".")[0] for name in settings.MIDDLEWARE)):
        importlib.import_module(module)
    descriptors = tuple(one.detach() for one in (listener, *socket.socketpair()))
    return {"web": Half(answer, descriptors)}
