"""The list of channels, and each channel's page."""

from typing import Any

from django.conf import settings
from django.contrib import admin
from django.http import HttpRequest

from outbox.models import Channel
from raven_reliability.admin import filters, timeline
from raven_reliability.admin.base import ReadOnlyAdmin
from raven_reliability.admin.cards import card
from raven_reliability.admin.words import badge, link, moment, with_code
from raven_reliability.channels.chat import ChatTransport
from turns.monitoring.concerns import concerns_about, counted
from turns.monitoring.overview import read_health, read_overview
from turns.recovery import hosts

NOT_HERE = {
    "removed": "It is no longer in `config.toml`, so it neither hears nor sends. Its history is kept.",
    "elsewhere": "Only another host has it in its `config.toml`. That host's admin shows how it is doing.",
}


class ChannelAdmin(ReadOnlyAdmin):
    list_display = ["channel", "status", "last_heard"]
    list_filter = [filters.ByName, filters.ByNumericId]
    ordering = ["name"]
    searchable = False

    def action_names(self, row: Channel) -> list[str]:
        return [] if _absence(row) == "removed" else ["resume" if row.paused else "pause"]

    def channel(self, channel: Channel) -> str:
        return link(Channel, channel.pk, channel.name)

    @admin.display(description="state")
    def status(self, channel: Channel) -> str:
        if absence := _absence(channel):
            return badge(absence)
        return badge(read_health(channel), channel.held_code or channel.deaf_code)

    @admin.display(description="last heard (UTC)")
    def last_heard(self, channel: Channel) -> str:
        return moment(channel.heard_at)

    def describe(self, request: HttpRequest, row: Channel) -> dict[str, Any]:
        page = {"events": timeline.of_channel(row), "buttons": self.action_links(request, row)}
        if absence := _absence(row):
            facts = {"State": badge(absence), "Why": with_code(NOT_HERE[absence]), "Last heard": moment(row.heard_at)}
            return page | {"facts": facts}
        overview = read_overview()
        facts = {
            "State": self.status(row),
            "Kind": row.transport.kind,
            "Agent": row.transport.agent,
            "Held since": moment(row.held_at),
            "Next probe": moment(row.probe_at),
            "Last heard": moment(row.heard_at),
        }
        if isinstance(row.transport, ChatTransport):
            facts |= {"Unreadable events skipped": f"{row.skipped_events:,}", "Not in allow_from": _ignored(row)}
        cards = [card(request, concern, overview.now) for concern in concerns_about(row.name, overview)]
        return page | {"facts": facts, "concerns": cards}


def _absence(channel: Channel) -> str:
    if channel.name in settings.CHANNELS:
        return ""
    return "elsewhere" if channel.name in hosts.known_only_elsewhere() else "removed"


def _ignored(channel: Channel) -> str:
    latest = f", the latest on {moment(channel.ignored_at)}" if channel.ignored_at else ""
    return f"{counted(channel.ignored_messages, 'message')} ignored{latest}"
