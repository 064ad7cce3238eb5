"""A concern as a card: its cause, its remedy, and the buttons that mend it."""

from datetime import datetime
from typing import Any

from django.http import HttpRequest

from outbox.models import DeliveryRecord
from raven_reliability.admin.buttons import CANCEL, REDELIVER, RESUME, RETRY, WITHDRAW, Button
from raven_reliability.admin.words import age, url, with_code
from turns.models import INTERRUPTED, Turn
from turns.monitoring.concerns import Concern

# Someone chose these, or they mend by themselves, or they do no harm yet.
MILD = ("paused", "dead_worker", "behind", "held_conversations", "store_filling")


def card(request: HttpRequest, concern: Concern, now: datetime) -> dict[str, Any]:
    model, filters, buttons = _remedy(concern)
    has_rows = concern.kind not in ("held", "agent_held") or concern.tally  # nothing may be waiting
    return {
        "is": concern,
        "since": age(concern.since, now),
        "cause": with_code(concern.cause),
        "advice": with_code(concern.advice),
        "mild": concern.kind in MILD,
        "rows": url(model, "changelist", **filters) if model and has_rows else "",
        "buttons": action_links(request, buttons, filters),
    }


def _remedy(concern: Concern) -> tuple[type[Any] | None, dict[str, str], list[Button]]:
    """The list that holds a concern's rows, their filter, and the actions that mend them."""
    name = concern.subject
    match concern.kind:
        case "failed":
            return DeliveryRecord, {"state": "failed", "channel": name, "code": concern.code}, [REDELIVER, WITHDRAW]
        case "failing":
            return Turn, {"state": "failed", "channel": name, "failed_in": "hour"}, [RETRY]
        case "interrupted":
            return Turn, {"state": INTERRUPTED, "channel": name}, [RETRY, CANCEL]
        case "held" | "held_conversations" | "no_adapter" | "behind":
            return DeliveryRecord, {"state": "pending", "channel": name}, []
        case "no_puller" | "agent_down" | "agent_held":
            return Turn, {"state": "accepted", "agent": name}, []
        case "paused":
            return None, {"name": name}, [RESUME]
    return None, {}, []


def action_links(request: HttpRequest, buttons: list[Button], filters: dict[str, str]) -> list[tuple[str, str]]:
    return [(button.label, button.url(**filters)) for button in buttons if button.allowed(request)]
