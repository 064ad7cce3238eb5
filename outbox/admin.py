from django.contrib import admin

from outbox.admin_base import ReadOnlyAdmin
from outbox.ids import fingerprint
from outbox.models import DeliveryRecord

COLUMNS = ("id", "state", "code", "channel", "lane", "turn_id", "attempts", "created_at", "settled_at")


@admin.register(DeliveryRecord)
class DeliveryAdmin(ReadOnlyAdmin):
    list_display = COLUMNS
    fields = COLUMNS
    list_filter = ["state", "channel"]
    list_select_related = ["channel", "conversation"]
    ordering = ["-created_at", "-id"]

    @admin.display(description="conversation")
    def lane(self, delivery: DeliveryRecord) -> str:
        return fingerprint(delivery.conversation.address)
