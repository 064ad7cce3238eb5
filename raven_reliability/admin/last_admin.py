"""Refuse any change to a user or a group that would leave nobody to manage users."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from django.contrib import admin, messages
from django.contrib.auth.hashers import UNUSABLE_PASSWORD_PREFIX
from django.contrib.auth.models import User
from django.db import transaction
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect

REFUSAL = "Nothing was changed, because it would lock out the last admin. Make another user an admin first."


class LockedOut(Exception):
    pass


class KeepsAnAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    """It judges the outcome of a change, so that no combination of fields gets past it."""

    actions = None  # "delete selected" would not pass through here

    def change_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return _one_at_a_time(super().change_view, request, *args, **kwargs)

    def delete_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return _one_at_a_time(super().delete_view, request, *args, **kwargs)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        with _keeping_an_admin():
            super().save_model(request, obj, form, change)

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        with _keeping_an_admin():
            super().save_related(request, form, formsets, change)

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        with _keeping_an_admin():
            super().delete_model(request, obj)


def _one_at_a_time(view: Callable[..., HttpResponse], request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
    """Two admins who step down at once would each count on the other. On SQLite, the transaction is the lock."""
    if request.method != "POST":
        return view(request, *args, **kwargs)
    try:
        with transaction.atomic():
            list(User.objects.select_for_update(no_key=True).order_by("pk").values_list("pk"))
            return view(request, *args, **kwargs)
    except LockedOut:
        messages.error(request, REFUSAL)
        return HttpResponseRedirect(request.get_full_path())


@contextmanager
def _keeping_an_admin() -> Iterator[None]:
    before = _who_is_left()
    yield
    if _who_is_left() < before:
        raise LockedOut


def _who_is_left() -> tuple[bool, bool]:
    """Whether an admin can log in, and whether anyone can who may make one."""
    able = User.objects.with_perm("auth.change_user").filter(is_staff=True)
    able = able.exclude(password__startswith=UNUSABLE_PASSWORD_PREFIX)
    return able.filter(is_superuser=True).exists(), able.exists()
