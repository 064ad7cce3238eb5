"""The columns of each list, and the facts on each row's page."""

from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern, path

from outbox.base.content import clean
from outbox.ids import fingerprint
from outbox.models import Channel, Conversation, DeliveryRecord
from outbox.operations.bulk import Rows
from raven_reliability.admin import conversations, filters, timeline, waiting
from raven_reliability.admin.base import ReadOnlyAdmin
from raven_reliability.admin.sealing import unseal
from raven_reliability.admin.search import Found
from raven_reliability.admin.words import badge, conversation_link, link, moment, monospace, size, turn_badge, with_code
from turns.lifecycle.states import can_retry
from turns.models import CONTENT, Turn
from turns.monitoring import causes
from turns.monitoring.concerns import counted


class TurnAdmin(ReadOnlyAdmin):
    list_display = ["turn", "status", "delivered", "channel", "agent", "conversation_fingerprint", "runs", "accepted"]
    list_filter = [filters.ByTurnState, filters.ByChannel, filters.ByAgent, filters.ByReason, filters.ById, Found]
    list_filter += [filters.FailedLately]
    ordering = ["-accepted_at", "-id"]

    def for_listing(self, rows: Rows) -> Rows:
        return rows.prefetch_related("channel", "delivery").defer(*CONTENT)

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.conversation_view)
        return [path("conversation/<sealed>/", view, name="turns_turn_conversation"), *super().get_urls()]

    def conversation_view(self, request: HttpRequest, sealed: str) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        if not (conversation := Conversation.objects.filter(id=unseal(sealed) or "").first()):
            raise Http404
        page = conversations.describe(conversation, clean(request.GET.get("before", "")))
        return TemplateResponse(request, "admin/conversation.html", self._context(request) | page)

    def action_names(self, row: Turn) -> list[str]:
        if row.merged_into:  # the turn whose run it shares has the buttons
            return []
        return ["retry"] * can_retry(row, row.delivery) + ["cancel"] * (row.ended_at is None)

    def turn(self, turn: Turn) -> str:
        return link(Turn, turn.id)

    @admin.display(description="state")
    def status(self, turn: Turn) -> str:
        return turn_badge(turn)

    @admin.display(description="delivery")
    def delivered(self, turn: Turn) -> str:
        return badge(turn.delivery.state)

    @admin.display(description="conversation")
    def conversation_fingerprint(self, turn: Turn) -> str:
        return conversation_link(turn.conversation_id)

    @admin.display(description="accepted (UTC)")
    def accepted(self, turn: Turn) -> str:
        return moment(turn.accepted_at)

    def describe(self, request: HttpRequest, row: Turn) -> dict[str, Any]:
        facts = {
            "State": self.status(row),
            "Delivery": link(DeliveryRecord, row.delivery_id, badge(row.delivery.state, row.delivery.code)),
            "Channel": link(Channel, row.channel_id, row.channel.name),
            "Agent": row.agent,
            "Runs": row.runs,
            "Side effects": _side_effects(row),
            "Conversation": self.conversation_fingerprint(row),
            "The agent's session key": monospace(row.session),
            "Sender": fingerprint(row.sender),
            "Message id": fingerprint(row.message_id),
            "Message": "erased" if row.delivery.erased else size(row.text, row.attachments),
        }
        if row.merged_into:
            del facts["Side effects"]
            facts["Merged into"] = link(Turn, row.merged_into)
        elif row.has_merged:
            facts["Merged into it"] = counted(Turn.objects.filter(merged_into=row.id).count(), "message")
        deliveries: Any = self.admin_site.get_model_admin(DeliveryRecord)
        buttons = self.action_links(request, row) + deliveries.action_links(request, row.delivery)
        return {
            "facts": facts,
            "failures": _why_the_run_failed(row) | _why_sending_failed(row.delivery),
            "waits": waiting.of_turn(row),
            "events": timeline.of_turn(row),
            "buttons": buttons,
        }


class DeliveryAdmin(ReadOnlyAdmin):
    list_display = ["delivery", "status", "channel", "conversation_fingerprint", "attempts", "turn", "created"]
    list_filter = [filters.ByDeliveryState, filters.ByChannel, filters.ByCode, filters.ById, Found]
    ordering = ["-created_at", "-id"]

    def for_listing(self, rows: Rows) -> Rows:
        return rows.prefetch_related("channel").defer("context")

    def action_names(self, row: DeliveryRecord) -> list[str]:
        offered = {"failed": ["redeliver", "withdraw"], "cancelled": ["redeliver"], "pending": ["withdraw"]}
        return [] if row.erased else offered.get(row.state, [])

    def delivery(self, delivery: DeliveryRecord) -> str:
        return link(DeliveryRecord, delivery.id)

    @admin.display(description="state")
    def status(self, delivery: DeliveryRecord) -> str:
        return badge(delivery.state, delivery.code)

    @admin.display(description="conversation")
    def conversation_fingerprint(self, delivery: DeliveryRecord) -> str:
        return conversation_link(delivery.conversation_id)

    def turn(self, delivery: DeliveryRecord) -> str:
        return link(Turn, delivery.turn_id, f"…{(delivery.turn_id or '')[-8:]}") or "proactive"

    @admin.display(description="created (UTC)")
    def created(self, delivery: DeliveryRecord) -> str:
        return moment(delivery.created_at)

    def describe(self, request: HttpRequest, row: DeliveryRecord) -> dict[str, Any]:
        held_code = row.conversation.held_code
        facts = {
            "State": self.status(row),
            "Turn": link(Turn, row.turn_id) or "none: a proactive message",
            "Channel": link(Channel, row.channel_id, row.channel.name),
            "Conversation": self.conversation_fingerprint(row),
            "Conversation held": held_code and with_code(causes.of_channel(row.channel.name, held_code)),
            "Attempts": row.attempts,
        }
        return {
            "facts": facts,
            "failures": _why_sending_failed(row),
            "waits": waiting.of_delivery(row),
            "events": timeline.of_delivery(row),
            "buttons": self.action_links(request, row),
        }


def _why_the_run_failed(turn: Turn) -> dict[str, str]:
    if turn.state != Turn.State.FAILED:
        return {}
    return {"The turn failed": with_code(causes.of_agent(turn.agent, turn.reason))}


def _why_sending_failed(delivery: DeliveryRecord) -> dict[str, str]:
    if not delivery.code:
        return {}
    return {"Sending failed": with_code(causes.of_channel(delivery.channel.name, delivery.code))}


def _side_effects(turn: Turn) -> str:
    if turn.started:
        return "may have happened"
    return "see its steps below" if turn.has_journal else "this run has not started any"
