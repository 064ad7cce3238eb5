"""/metrics, for Prometheus. Every figure is read from the database, so any node gives the same ones."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from outbox.db import clock
from outbox.db.threads import in_thread
from outbox.models import HEALTHS, DeliveryRecord
from raven_reliability.web.auth import ClientToken
from raven_reliability.web.middleware import needs_token
from turns.models import Turn
from turns.monitoring.overview import read_overview
from turns.monitoring.report import as_plain_data

PREFIX = "raven_reliability"
RECENT_SECONDS = 300
MOST_TIMED_REPLIES = 2000
CHANNEL_GAUGES = {
    "failed_turns": "Turns that failed in the last hour, and have not been retried.",
    "unsent_messages": "Messages that are still to be sent.",
    "failed_deliveries": "Deliveries that wait to be redelivered or withdrawn.",
    "held_conversations": "Conversations to which the platform refuses replies.",
    "oldest_wait_seconds": "The age of the oldest unstarted turn or unsent message.",
}
CHANNEL_COUNTERS = {
    "skipped_events": "Events that we could not read.",
    "ignored_messages": "Messages from senders who are not allowed.",
}


async def expose(request: HttpRequest) -> HttpResponse:
    if not ((check := ClientToken()(request)) and await check):
        return needs_token("any configured client")
    return HttpResponse(await in_thread(generate_latest, Collector()), content_type=CONTENT_TYPE_PLAIN_0_0_4)


class Collector:
    def collect(self) -> Iterator[Metric]:
        overview = read_overview()
        report = as_plain_data(overview)
        channels, agents = report["channels"].items(), report["agents"].items()
        yield _gauge("workers", "Workers that are alive.", [], {(): report["workers"]})
        yield _gauge("file_store_bytes", "The size of all stored files.", [], {(): report["files"]["stored_bytes"]})
        yield _gauge("file_store_limit_bytes", "The most that they may take.", [], {(): report["files"]["limit_bytes"]})

        concerns = Counter((concern["kind"], concern["subject"]) for concern in report["concerns"])
        yield _gauge("concerns", "What needs a person.", ["kind", "subject"], dict(concerns))

        turns = {(name, state): count for name, one in channels for state, count in one["turns"].items()}
        yield _gauge("turns", "Unfinished turns.", ["channel", "state"], turns)
        health = {(name, word): float(one["health"] == word) for name, one in channels for word in HEALTHS}
        yield _gauge("channel_health", "1 for the channel's present health.", ["channel", "health"], health)
        for key, meaning in CHANNEL_GAUGES.items():
            yield _gauge(key, meaning, ["channel"], {(name,): one[key] for name, one in channels})
        due = {(name,): one["oldest_due_seconds"] for name, one in agents}
        yield _gauge("oldest_due_seconds", "How long a turn has been free for its agent to take.", ["agent"], due)

        for key, meaning in CHANNEL_COUNTERS.items():
            counter = CounterMetricFamily(f"{PREFIX}_{key}", meaning, labels=["channel"])
            for name, channel in channels:
                counter.add_metric([name], channel[key])
            yield counter
        yield from _recent(clock.after(overview.now, -RECENT_SECONDS))


def _recent(since: datetime) -> Iterator[Metric]:
    """Figures for the last few minutes. Running totals would fall whenever retention deletes rows."""
    groups = Turn.objects.filter(accepted_at__gte=since).values_list("channel__name", "state").annotate(n=Count("*"))
    counts = {(channel, state): count for channel, state, count in groups}
    yield _gauge("recent_turns", "Turns accepted in the last 5 minutes.", ["channel", "state"], counts)

    recent = DeliveryRecord.objects.filter(created_at__gte=since, state="delivered", turn_id__isnull=False)
    times = recent.order_by("-created_at").values_list("created_at", "settled_at")[:MOST_TIMED_REPLIES]
    waits = sorted((settled - created).total_seconds() for created, settled in times if settled)
    quantiles = {(str(share),): waits[int(share * len(waits))] for share in (0.5, 0.95) if waits}
    yield _gauge("recent_reply_seconds", "From acceptance to delivery, of those turns.", ["quantile"], quantiles)


def _gauge(name: str, meaning: str, labels: list[str], samples: Mapping[Any, float]) -> Metric:
    gauge = GaugeMetricFamily(f"{PREFIX}_{name}", meaning, labels=labels)
    for values, sample in samples.items():
        gauge.add_metric(values, sample)
    return gauge
