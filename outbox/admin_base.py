"""The admin shows; actions change. No row can be added, edited or deleted by hand."""

from collections.abc import Callable
from typing import Any

from django.contrib import admin
from django.db.models import Model, QuerySet
from django.http import HttpRequest

from outbox.errors import Refused


class ReadOnly:
    def has_add_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return False


class ReadOnlyAdmin(ReadOnly, admin.ModelAdmin):  # type: ignore[type-arg]
    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        """Django would filter on any column named in the URL, which gives away text one guess at a time."""
        return lookup.removesuffix("__exact").removesuffix("__id") in self.list_filter

    def apply(self, request: HttpRequest, rows: QuerySet[Any], change: Callable[[Any], object], done: str) -> None:
        changed = skipped = 0
        for row in rows:
            try:
                change(row)
            except Refused:
                skipped += 1
            else:
                self.log_change(request, row, done)
                changed += 1
        self.message_user(request, f"{done} {changed}; skipped {skipped} in another state.")
