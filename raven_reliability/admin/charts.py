"""Turns and reply time, by when each turn was accepted, laid out for an SVG that is 100 units each way."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from django.core.cache import cache

from raven_reliability.admin.words import duration
from turns.models import Turn
from turns.monitoring.concerns import counted

# Reply times come from each bar's latest turns, so that a busy day costs no more to read than a quiet one.
SAMPLE = 200


@dataclass(frozen=True)
class Bucket:
    start: datetime
    turns: int
    median_seconds: float | None


def chart(title: str, now: datetime, bars: int, bar_seconds: int) -> dict[str, Any]:
    last = int(now.timestamp()) // bar_seconds
    buckets = [_bucket(index * bar_seconds, bar_seconds, now) for index in range(last - bars + 1, last + 1)]
    most = _round_up(max(bucket.turns for bucket in buckets))
    slowest = _round_up(max(bucket.median_seconds or 0 for bucket in buckets))
    width, shapes, line, pen = 100 / bars, [], "", "M"
    for index, bucket in enumerate(buckets):
        label = f"{bucket.start:%H:%M}: {counted(bucket.turns, 'turn')}"
        if bucket.median_seconds is None:
            pen = "M"
        else:
            # `h0` leaves a dot where a point has no neighbour.
            line += f"{pen}{(index + 0.5) * width:.2f} {100 - 100 * bucket.median_seconds / slowest:.1f}h0"
            label, pen = f"{label}, replied to in {duration(bucket.median_seconds)}", "L"
        if bucket.turns:
            height = max(100 * bucket.turns / most, 1)
            outline = f"M{(index + 0.1) * width:.2f} 100v-{height:.1f}h{width * 0.8:.2f}V100z"
            shapes.append({"outline": outline, "label": label})
    return {
        "title": title,
        "total": counted(sum(bucket.turns for bucket in buckets), "turn"),
        "per": "minute" if bar_seconds == 60 else f"{bar_seconds // 60} minutes",
        "bars": shapes,
        "line": line,
        "most": f"{most:,}",
        "slowest": duration(slowest),
        "times": [f"{buckets[index].start:%H:%M}" for index in (0, bars // 2, -1)],
    }


def _round_up(value: float) -> int:
    unit: int = 10 ** int(math.log10(max(value, 1)))
    return max(math.ceil(value / unit), 1) * unit


def _bucket(start: int, seconds: int, now: datetime) -> Bucket:
    """Only a late reply changes an old bar, so the older a bar is, the longer it is kept."""
    since_end = now.timestamp() - start - seconds
    key = f"chart:{start}:{seconds}"
    bucket: Bucket | None = cache.get(key)
    if not bucket:
        bucket = _read(datetime.fromtimestamp(start, UTC), datetime.fromtimestamp(start + seconds, UTC))
        cache.set(key, bucket, max(since_end / 2, 30))
    return bucket


def _read(start: datetime, end: datetime) -> Bucket:
    turns = Turn.objects.filter(accepted_at__gte=start, accepted_at__lt=end)
    if not (count := turns.count()):
        return Bucket(start, 0, None)
    sample = turns.order_by("-accepted_at").values_list("accepted_at", "delivery__settled_at", "delivery__state")
    waits = sorted((at - since).total_seconds() for since, at, state in sample[:SAMPLE] if at and state == "delivered")
    return Bucket(start, count, waits[len(waits) // 2] if waits else None)
