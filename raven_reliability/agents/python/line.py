"""The agent's end of the line to the worker. Any thread may use it."""

import json
import os
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from itertools import count
from typing import Any, NoReturn

from raven_reliability.agents.python import wire
from raven_reliability.client import LeaseLost
from turns.runners import verbs
from turns.runners.verbs import Answer, Verb


class Declined(RuntimeError):
    """The worker refused, with this code."""


class Line:
    def __init__(self, worker: socket.socket) -> None:
        self._worker, self._sending = worker, threading.Lock()
        self._numbers = count()
        self._asked: dict[int, Future[Any]] = {}

    @property
    def is_ours(self) -> bool:
        """False in a forked child, where it has been closed."""
        return self._worker.fileno() >= 0

    def send(self, message: bytes) -> None:
        with self._sending:
            try:
                self._worker.sendall(message)
            except OSError:
                os._exit(1)

    def ask(self, lease_id: str, verb: Verb[Answer]) -> Future[Answer]:
        return self._request("verb", lease_id, type(verb).__name__, verb.model_dump(mode="json"))

    def transfer(self, lease_id: str, *step: object) -> Any:
        """Wait for one step of `transfers`."""
        return self._request("file", lease_id, step).result()

    def _request(self, kind: str, lease_id: str, *details: object) -> Future[Any]:
        number = next(self._numbers)
        answer = self._asked[number] = Future()
        answer.set_running_or_notify_cancel()  # once said, it cannot be taken back
        self.send(wire.encode(kind, lease_id, number, *details))
        return answer

    def listen(self, obey: Callable[[list[Any]], object]) -> NoReturn:
        """Hand on whatever is not an answer, until the worker is gone."""
        try:
            for message in map(json.loads, self._worker.makefile("rb")):
                match message:
                    case ["answer", number, name, fields]:
                        self._asked.pop(number).set_result(getattr(verbs, name)(**fields))
                    case ["result", number, value]:
                        self._asked.pop(number).set_result(value)
                    case ["refusal", number, code]:
                        self._asked.pop(number).set_exception(LeaseLost() if code == "fenced" else Declined(code))
                    case _:
                        obey(message)
        finally:
            os._exit(1)
