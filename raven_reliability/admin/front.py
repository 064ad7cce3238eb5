"""The front page: what needs a person and the button that mends it, then how everything is doing."""

from typing import Any

from django.conf import settings
from django.http import HttpRequest

from outbox.models import DeliveryRecord
from raven_reliability.admin.buttons import CANCEL, PAUSE, REDELIVER, RESUME, RETRY, WITHDRAW, Button
from raven_reliability.admin.charts import chart
from raven_reliability.admin.words import age, url
from turns.models import INTERRUPTED, Turn
from turns.monitoring.concerns import Concern, find_concerns, in_bytes
from turns.monitoring.overview import Tally, read_overview

# Someone chose these, or they mend by themselves, or they do no harm yet.
MILD = ("paused", "dead_worker", "behind", "held_conversations", "store_filling")


def read(request: HttpRequest) -> dict[str, Any]:
    overview = read_overview()
    now = overview.now
    channels = [
        {
            "is": channel,
            "oldest_wait": age(channel.oldest_wait_at, now),
            "button": _action_links(request, [RESUME if channel.row.paused else PAUSE], {"name": channel.name}),
        }
        for channel in overview.channels
    ]
    waiting = sum((channel.turns.waiting + channel.unsent for channel in overview.channels), Tally())
    return {
        "title": "Overview",
        "overview": overview,
        "concerns": [_card(request, concern, age(concern.since, now)) for concern in find_concerns(overview)],
        "figures": {
            "Turns waiting": f"{sum(channel.turns.waiting.count for channel in overview.channels):,}",
            "Running": f"{sum(channel.turns.running.count for channel in overview.channels):,}",
            "Messages unsent": f"{sum(channel.unsent.count for channel in overview.channels):,}",
            "Oldest wait": age(waiting.oldest_at, now) or "none",
            f"Files, of {in_bytes(settings.FILES.max_store_bytes)}": in_bytes(overview.file_bytes),
        },
        "channels": channels,
        "agents": [(agent, age(agent.turns.waiting.oldest_at, now)) for agent in overview.agents],
        "processes": [(process, age(process.seen_at, now)) for process in overview.processes],
        "charts": [chart("Last hour", now, 60, 60), chart("Last day", now, 48, 1800)],
    }


def _card(request: HttpRequest, concern: Concern, since: str) -> dict[str, Any]:
    model, filters, buttons = _remedy(concern)
    return {
        "is": concern,
        "since": since,
        "advice": concern.advice.split("`"),  # every second piece is a command
        "mild": concern.kind in MILD,
        "rows": url(model, "changelist", **filters) if model else "",
        "buttons": _action_links(request, buttons, filters),
    }


def _remedy(concern: Concern) -> tuple[type[Any] | None, dict[str, str], list[Button]]:
    """The list that holds a concern's rows, their filter, and the actions that mend them."""
    name = concern.subject
    match concern.kind:
        case "failed":
            return DeliveryRecord, {"state": "failed", "channel": name, "code": concern.code}, [REDELIVER, WITHDRAW]
        case "interrupted":
            return Turn, {"state": INTERRUPTED, "channel": name}, [RETRY, CANCEL]
        case "held" | "held_conversations" | "no_adapter" | "behind":
            return DeliveryRecord, {"state": "pending", "channel": name}, []
        case "no_puller" | "agent_down" | "agent_held":
            return Turn, {"state": "accepted", "agent": name}, []
        case "paused":
            return None, {"name": name}, [RESUME]
    return None, {}, []


def _action_links(request: HttpRequest, buttons: list[Button], filters: dict[str, str]) -> list[tuple[str, str]]:
    return [(button.label, button.url(**filters)) for button in buttons if button.allowed(request)]
