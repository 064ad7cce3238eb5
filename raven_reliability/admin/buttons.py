"""The actions that the admin offers, and what it says of each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest

from outbox.operations.bulk import Action
from outbox.operations.bulk_deliveries import Pause, Redeliver, Withdraw
from raven_reliability.admin.words import url
from turns.monitoring.concerns import counted, expiry_warnings
from turns.operations.bulk_turns import Cancel, Resume, Retry


@dataclass(frozen=True)
class Button:
    name: str
    permission: str
    action: Action
    effect: str
    warning: str = ""
    warnings_for: Callable[[list[str]], list[str]] = lambda keys: []  # about the chosen rows

    @property
    def model(self) -> type[Any]:
        return self.action.model

    @property
    def label(self) -> str:
        return self.name.capitalize()

    def allowed(self, request: HttpRequest) -> bool:
        return request.user.has_perm(self.permission)

    def url(self, **filters: object) -> str:
        return url(self.model, "act", self.name, **filters)

    def rows(self, count: int) -> str:
        return counted(count, self.model._meta.verbose_name, self.model._meta.verbose_name_plural)


RETRY = Button(
    "retry",
    "turns.retry_turn",
    Retry(),
    "The agent runs again from the start, behind whatever is waiting in the conversation.",
    "Side effects may repeat. Whatever the agent has already done, it may do again.",
)
CANCEL = Button(
    "cancel",
    "turns.cancel_turn",
    Cancel(),
    "The run is stopped and its sender is told. Work already begun may have happened.",
)
REDELIVER = Button(
    "redeliver",
    "outbox.redeliver",
    Redeliver(),
    "What was not sent is queued again. The agent does not run, and parts already sent are not repeated.",
)
WITHDRAW = Button(
    "withdraw",
    "outbox.cancel_delivery",
    Withdraw(),
    "What is queued or failed is cancelled. It can still be redelivered later.",
    "The sender will not get this reply, and is not told.",
)
PAUSE = Button(
    "pause",
    "outbox.pause_channel",
    Pause(),
    "It keeps accepting messages, but starts no run and sends nothing until it is resumed.",
    warnings_for=expiry_warnings,
)
RESUME = Button("resume", "outbox.resume_channel", Resume(), "What has waited is run and sent.")
BUTTONS = {button.name: button for button in (RETRY, CANCEL, REDELIVER, WITHDRAW, PAUSE, RESUME)}
