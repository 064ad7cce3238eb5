"""The list of channels, and each channel's page."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest
from django.utils import timezone

from outbox.models import Channel
from raven_reliability.admin import filters, timeline
from raven_reliability.admin.base import ReadOnlyAdmin
from raven_reliability.admin.words import badge, link, moment, with_code
from turns.monitoring import causes


class ChannelAdmin(ReadOnlyAdmin):
    list_display = ["channel", "status", "last_heard"]
    list_filter = [filters.ByName, filters.ByNumericId]
    ordering = ["name"]
    searchable = False

    def action_names(self, row: Channel) -> list[str]:
        return ["resume" if row.paused else "pause"]

    def channel(self, channel: Channel) -> str:
        return link(Channel, channel.pk, channel.name)

    @admin.display(description="state")
    def status(self, channel: Channel) -> str:
        return badge(channel.health(timezone.now()), channel.held_code or channel.deaf_code)

    @admin.display(description="last heard (UTC)")
    def last_heard(self, channel: Channel) -> str:
        return moment(channel.heard_at)

    def describe(self, request: HttpRequest, row: Channel) -> dict[str, Any]:
        code = row.held_code or row.deaf_code
        facts = {
            "State": self.status(row),
            "Cause": code and with_code(causes.of_channel(row.name, code)),
            "Held since": moment(row.held_at),
            "Next probe": moment(row.probe_at),
            "Last heard": moment(row.heard_at),
            "Events skipped": row.skipped_events,
        }
        return {"facts": facts, "events": timeline.of_operators(row), "buttons": self.action_links(request, row)}
