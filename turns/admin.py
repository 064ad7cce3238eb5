from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from outbox.admin_base import ReadOnlyAdmin
from outbox.ids import fingerprint
from turns.models import Turn
from turns.operations import cancel_turn, retry_turn

COLUMNS = ("id", "state", "reason", "channel", "lane", "agent", "runs", "delivery_state", "accepted_at")


@admin.register(Turn)
class TurnAdmin(ReadOnlyAdmin):
    list_display = COLUMNS
    fields = [*COLUMNS, "sender_print", "size", "delivery", "claimed_at", "ended_at", "deadline_at"]
    list_filter = ["state", "channel"]
    list_select_related = ["channel", "conversation", "delivery"]
    ordering = ["-accepted_at", "-id"]
    actions = ["retry", "cancel"]

    @admin.display(description="conversation")
    def lane(self, turn: Turn) -> str:
        return fingerprint(turn.conversation.address)

    @admin.display(description="sender")
    def sender_print(self, turn: Turn) -> str:
        return fingerprint(turn.sender)

    def size(self, turn: Turn) -> str:
        return f"{len(turn.text)} characters, {len(turn.attachments)} attachments"

    def delivery_state(self, turn: Turn) -> str:
        return turn.delivery.state

    @admin.action(description="Run again (side effects may repeat)", permissions=["retry"])
    def retry(self, request: HttpRequest, turns: QuerySet[Turn]) -> None:
        self.apply(request, turns, lambda turn: retry_turn(turn.id, turn.runs), "Retried")

    @admin.action(description="Cancel, and tell the sender", permissions=["cancel"])
    def cancel(self, request: HttpRequest, turns: QuerySet[Turn]) -> None:
        self.apply(request, turns.filter(ended_at=None), lambda turn: cancel_turn(turn.id, turn.runs), "Cancelled")

    def has_retry_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("turns.retry_turn")

    def has_cancel_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("turns.cancel_turn")
