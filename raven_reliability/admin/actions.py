"""Confirm an action, then carry it out on exactly the rows that were confirmed, and log each."""

import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

from django.contrib import messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.contenttypes.models import ContentType
from django.core import signing
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse

from outbox import actions as outbox_actions
from outbox import clock
from outbox.models import Channel, DeliveryRecord
from raven_reliability.admin.filters import Rows
from raven_reliability.admin.words import url
from turns import actions as turn_actions
from turns.concerns import counted
from turns.models import Turn

MOST_ROWS = 10_000
CONFIRM_WITHIN_SECONDS = 3600
# A request works for this long and hands the rest to the next one, so that no proxy times out.
SLICE_SECONDS = 5.0


@dataclass(frozen=True)
class Button:
    name: str
    model: type[Any]
    permission: str
    action: outbox_actions.Action
    effect: str
    warning: str = ""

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
    Turn,
    "turns.retry_turn",
    turn_actions.RETRY,
    "The agent runs again from the start, behind whatever is waiting in the conversation.",
    "Side effects may repeat. Whatever the agent has already done, it may do again.",
)
CANCEL = Button(
    "cancel",
    Turn,
    "turns.cancel_turn",
    turn_actions.CANCEL,
    "The run is stopped and its sender is told. Work already begun may have happened.",
)
REDELIVER = Button(
    "redeliver",
    DeliveryRecord,
    "outbox.redeliver",
    outbox_actions.REDELIVER,
    "What failed or was withdrawn is sent again. The agent does not run, and parts already sent are not repeated.",
)
WITHDRAW = Button(
    "withdraw",
    DeliveryRecord,
    "outbox.cancel_delivery",
    outbox_actions.WITHDRAW,
    "What is queued or failed is cancelled. It can still be redelivered later.",
    "The sender will not get this reply, and is not told.",
)
PAUSE = Button(
    "pause",
    Channel,
    "outbox.pause_channel",
    outbox_actions.PAUSE,
    "It keeps accepting messages, but starts no run and sends nothing until it is resumed.",
)
RESUME = Button("resume", Channel, "outbox.resume_channel", turn_actions.RESUME, "What has waited is run and sent.")
BUTTONS = {button.name: button for button in (RETRY, CANCEL, REDELIVER, WITHDRAW, PAUSE, RESUME)}


def confirm(request: HttpRequest, button: Button, rows: Rows, back: str, context: dict[str, Any]) -> HttpResponse:
    """The rows travel in the form, signed, so one that joins the filter afterwards is left alone."""
    action = turn_actions.BROAD_RETRY if button is RETRY and not _names_its_rows(request) else button.action
    fitting = action.targets(rows)
    targets, unfit = fitting[:MOST_ROWS], max(rows.count() - len(fitting), 0)
    job = {"targets": targets, "done": 0, "skipped": {"in another state": unfit} if unfit else {}, "back": back}
    context |= {
        "title": f"{button.label} {button.rows(len(targets))}?" if targets else f"Nothing to {button.name}",
        "sample": [target[0] for target in targets[:10]],
        "unlisted": max(len(targets) - 10, 0),
        "unfit": unfit,
        "beyond": len(fitting) - len(targets),
    }
    return _page(request, button, job, context)


def carry_out(request: HttpRequest, button: Button, context: dict[str, Any]) -> HttpResponse:
    try:
        job = signing.loads(request.POST.get("job", ""), salt=_salt(request, button), max_age=CONFIRM_WITHIN_SECONDS)
    except signing.BadSignature:
        messages.error(request, "That confirmation is no longer valid. Choose the rows again.")
        return HttpResponseRedirect(url(button.model, "changelist"))

    skipped, handled, until = Counter(job["skipped"]), 0, time.monotonic() + SLICE_SECONDS
    for key, refusal in button.action.apply(job["targets"]):
        handled += 1
        if refusal:
            skipped[f"because {refusal}"] += 1
        else:
            job["done"] += 1
            _log(request, button, key)
        if time.monotonic() > until:
            break
    job |= {"targets": job["targets"][handled:], "skipped": skipped}

    report = f"{button.action.done} {button.rows(job['done'])}"
    report += "".join(f"; skipped {count:,} {why}" for why, count in skipped.items()) + "."
    if job["targets"]:
        progress = {"title": f"{len(job['targets']):,} to go", "report": report}
        return _page(request, button, job, context | progress)
    messages.add_message(request, messages.WARNING if skipped else messages.SUCCESS, report)
    return HttpResponseRedirect(job["back"])


def _names_its_rows(request: HttpRequest) -> bool:
    ticked = request.method == "POST" and request.POST.get("select_across", "0") == "0"
    return ticked or any(key in request.GET for key in ("id", "state", "reason"))


def _salt(request: HttpRequest, button: Button) -> str:
    return f"action:{button.name}:{request.user.pk}"


def _page(request: HttpRequest, button: Button, job: dict[str, Any], context: dict[str, Any]) -> HttpResponse:
    signed = signing.dumps(job, salt=_salt(request, button), compress=True) if job["targets"] else ""
    return TemplateResponse(
        request, "admin/confirm.html", context | {"button": button, "job": signed, "back": job["back"]}
    )


def _log(request: HttpRequest, button: Button, key: str) -> None:
    LogEntry.objects.create(
        action_time=clock.now(),
        user_id=str(request.user.pk),
        content_type=ContentType.objects.get_for_model(button.model),
        object_id=str(Channel.objects.get(name=key).pk) if button.model is Channel else key,
        object_repr=key,
        action_flag=CHANGE,
        change_message=button.action.done,
    )
