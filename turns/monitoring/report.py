"""The overview as plain numbers, for `status --json` and the metrics."""

from dataclasses import asdict
from datetime import datetime
from typing import Any

from django.conf import settings

from turns.monitoring.concerns import find_concerns
from turns.monitoring.overview import ChannelHealth, Overview, Turns


def as_plain_data(overview: Overview) -> dict[str, Any]:
    now = overview.now
    return {
        "at": now.isoformat(),
        "workers": overview.workers,
        "files": {"stored_bytes": overview.file_bytes, "limit_bytes": settings.FILES.max_store_bytes},
        "concerns": [
            {name: value for name, value in asdict(concern).items() if isinstance(value, str)}
            | {"count": concern.tally.count, "seconds": _age(concern.since, now)}
            for concern in find_concerns(overview)
        ],
        "channels": {channel.name: _channel(channel, now) for channel in overview.channels},
        "agents": {
            agent.name: {
                "kind": agent.kind,
                "turns": _counts(agent.turns),
                "oldest_wait_seconds": _age(agent.turns.waiting.oldest_at, now),
                "oldest_due_seconds": _age(agent.due.oldest_at, now),
            }
            for agent in overview.agents
        },
    }


def _channel(channel: ChannelHealth, now: datetime) -> dict[str, Any]:
    return {
        "kind": channel.kind,
        "health": channel.health,
        "code": channel.row.held_code or channel.row.deaf_code,
        "turns": _counts(channel.turns),
        "failed_turns": channel.failed_turns.count,
        "unsent_deliveries": channel.unsent_deliveries,
        "unsent_messages": channel.unsent.count,
        "failed_deliveries": channel.all_failed.count,
        "held_conversations": channel.held_conversations.count,
        "skipped_events": channel.row.skipped_events,
        "ignored_messages": channel.row.ignored_messages,
        "oldest_wait_seconds": _age(channel.oldest_wait_at, now),
    }


def _counts(turns: Turns) -> dict[str, int]:
    return {state: tally.count for state, tally in vars(turns).items()}


def _age(since: datetime | None, now: datetime) -> float:
    return round(max((now - (since or now)).total_seconds(), 0), 1)
