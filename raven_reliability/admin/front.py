"""The front page: what needs a person and the button that mends it, then how everything is doing."""

from typing import Any

from django.conf import settings
from django.http import HttpRequest

from outbox.models import Channel
from raven_reliability.admin.buttons import PAUSE, RESUME
from raven_reliability.admin.cards import action_links, card
from raven_reliability.admin.charts import chart
from raven_reliability.admin.words import age, anchor, url
from turns.monitoring.concerns import find_concerns, in_bytes
from turns.monitoring.overview import Tally, read_overview


def read(request: HttpRequest) -> dict[str, Any]:
    overview = read_overview()
    now = overview.now
    channels = [
        {
            "is": channel,
            "link": _link(request, channel.row),
            "oldest_wait": age(channel.oldest_wait_at, now),
            "button": action_links(request, [RESUME if channel.row.paused else PAUSE], {"name": channel.name}),
        }
        for channel in overview.channels
    ]
    waiting = sum((channel.turns.waiting + channel.unsent for channel in overview.channels), Tally())
    return {
        "title": "Overview",
        "overview": overview,
        "concerns": [card(request, concern, now) for concern in find_concerns(overview)],
        "figures": {
            "Turns waiting": f"{sum(channel.turns.waiting.count for channel in overview.channels):,}",
            "Running": f"{sum(channel.turns.running.count for channel in overview.channels):,}",
            "Deliveries unsent": f"{sum(channel.unsent_deliveries for channel in overview.channels):,}",
            "Oldest wait": age(waiting.oldest_at, now) or "none",
            f"Files, of {in_bytes(settings.FILES.max_store_bytes)}": in_bytes(overview.file_bytes),
        },
        "channels": channels,
        "agents": [(agent, age(agent.turns.waiting.oldest_at, now)) for agent in overview.agents],
        "processes": [(process, age(process.seen_at, now)) for process in overview.processes],
        "charts": [chart("Last hour", now, 60, 60), chart("Last day", now, 48, 1800)],
    }


def _link(request: HttpRequest, channel: Channel) -> str:
    if not (channel.pk and request.user.has_perm("outbox.view_channel")):
        return channel.name
    return anchor(url(Channel, "change", channel.pk), channel.name)
