"""Confirm an action, then carry it out on exactly the rows that were confirmed, and log each."""

import time
from collections import Counter
from collections.abc import Collection
from functools import partial
from typing import Any

from django.contrib import messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.contenttypes.models import ContentType
from django.core import signing
from django.db.models import Max
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse

from outbox.db import clock
from outbox.models import Channel
from outbox.operations.bulk import Rows, Target
from raven_reliability.admin.buttons import Button
from raven_reliability.admin.filters import spans_history
from raven_reliability.admin.words import url, with_code
from turns.selections import out_of_the_ordinary

MOST_ROWS = 10_000
CONFIRM_WITHIN_SECONDS = 3600
# A request works for this long and hands the rest to the next one, so that no proxy times out.
SLICE_SECONDS = 5.0


def confirm(
    request: HttpRequest, button: Button, rows: Rows, chosen_by: Collection[str], back: str, context: dict[str, Any]
) -> HttpResponse:
    """The form carries the rows and their present state, signed. A row that matches or changes later is skipped."""
    action = button.action
    # No action fits a row that ended as usual, and counting those would read all of history.
    if uncounted := bool(chosen_by) and "id" not in chosen_by and spans_history(button.model, request.GET):
        rows = rows.filter(id__in=out_of_the_ordinary(button.model, ended_too=action.revives))
    eligible = action.targets(rows, chosen_by)
    targets = eligible[:MOST_ROWS]
    spared = rows.filter(action.fits & action.spares(chosen_by)).count()
    unfit = 0 if uncounted else rows.count() - len(eligible) - spared
    left_out = {"in another state": unfit, "that someone cancelled on purpose": spared}
    skipped = {why: count for why, count in left_out.items() if count > 0}
    job = {"targets": targets, "done": 0, "skipped": skipped, "back": back, "twice": False}
    job["logged"] = LogEntry.objects.aggregate(last=Max("id"))["last"] or 0
    context |= {
        "title": f"{button.label} {button.rows(len(targets))}?" if targets else f"Nothing to {button.name}",
        "warnings": [with_code(words) for words in button.warnings_for([target.key for target in targets])],
        "unchosen": not chosen_by,
        "states": dict(Counter(target.state for target in targets)),
        "sample": targets[:10],
        "unlisted": max(len(targets) - 10, 0),
        "skipped": skipped,
        "beyond": len(eligible) - len(targets),
    }
    return _page(request, button, job, context)


def carry_out(request: HttpRequest, button: Button, context: dict[str, Any]) -> HttpResponse:
    try:
        job = signing.loads(request.POST.get("job", ""), salt=_salt(request, button), max_age=CONFIRM_WITHIN_SECONDS)
    except signing.BadSignature:
        messages.error(request, "That confirmation is no longer valid. Choose the rows again.")
        return HttpResponseRedirect(url(button.model, "changelist"))

    skipped, handled, until = Counter(job["skipped"]), 0, time.monotonic() + SLICE_SECONDS
    for results in button.action.apply([Target(*each) for each in job["targets"]], partial(_log, request, button)):
        handled += len(results)
        repeated = _done_already(request, button, job, [key for key, refusal in results.items() if refusal])
        refusals = [f"because {refusal}" for key, refusal in results.items() if refusal and key not in repeated]
        job["twice"] = job["twice"] or bool(repeated)
        skipped.update(refusals)
        job["done"] += len(results) - len(refusals)
        if time.monotonic() > until:
            break
    job |= {"targets": job["targets"][handled:], "skipped": skipped}

    report = f"{button.action.done} {button.rows(job['done'])}"
    report += "".join(f"; skipped {count:,} {why}" for why, count in skipped.items()) + "."
    report += " You confirmed this twice, and it was done once." if job["twice"] else ""
    if job["targets"]:
        progress = {"title": f"{len(job['targets']):,} to go", "report": report}
        return _page(request, button, job, context | progress)
    messages.add_message(request, messages.WARNING if skipped else messages.SUCCESS, report)
    return HttpResponseRedirect(job["back"])


def _done_already(request: HttpRequest, button: Button, job: dict[str, Any], keys: list[str]) -> set[str]:
    """Those that this user has changed in this way since the confirmation was shown, as by a double click."""
    theirs = LogEntry.objects.filter(id__gt=job["logged"], user_id=str(request.user.pk), object_repr__in=keys)
    return set(theirs.filter(change_message=button.action.done).values_list("object_repr", flat=True))


def _salt(request: HttpRequest, button: Button) -> str:
    return f"confirmation:{button.name}:{request.user.pk}"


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
