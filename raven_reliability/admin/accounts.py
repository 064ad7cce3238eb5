"""What follows from a change to a user, whether it is made in the admin or by a command."""

from collections.abc import Collection
from typing import Any

from django.conf import settings
from django.contrib.auth import SESSION_KEY
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.db import transaction
from django.utils import timezone

from raven_reliability.config.home import FIRST_PASSWORD


def end_old_logins(instance: User, update_fields: Collection[str] | None, **_: Any) -> None:
    """Django only ignores the sessions of a user who may not log in, so they would work again later.

    They also end on the way back in: a login may have raced the deactivation, and release 0.1.0 left them all.
    """
    if update_fields and not {"is_active", "is_staff"} & set(update_fields):
        return
    if User.objects.filter(pk=instance.pk).exclude(is_active=instance.is_active, is_staff=instance.is_staff).exists():
        live = Session.objects.filter(expire_date__gt=timezone.now()).iterator()
        theirs = [session.pk for session in live if session.get_decoded().get(SESSION_KEY) == str(instance.pk)]
        Session.objects.filter(pk__in=theirs).delete()


def remove_first_password(instance: User, created: bool, **_: Any) -> None:
    """The file belongs to the first user, whatever they are called by now."""
    is_new = getattr(instance, "_password", None) is not None  # Django's own sign, which a mere rehash does not set
    if is_new and not created and not User.objects.filter(pk__lt=instance.pk).exists():
        transaction.on_commit(lambda: (settings.HOME / FIRST_PASSWORD).unlink(missing_ok=True), robust=True)
