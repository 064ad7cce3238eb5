"""The ready-made groups."""

from typing import Any

from django.apps import AppConfig
from django.contrib.auth.management import create_permissions
from django.contrib.auth.models import Group, Permission


def create_groups(app_config: AppConfig, using: str, **_: Any) -> None:
    """A viewer may see everything of ours, and an operator may also act. What was added to a group by hand stays."""
    if app_config.label not in ("turns", "outbox"):
        return
    create_permissions(app_config, verbosity=0, using=using)  # Django's own receiver runs after this one
    ours = Permission.objects.filter(content_type__app_label=app_config.label)
    ours = ours.filter(content_type__model__in=["turn", "deliveryrecord", "channel"])
    for name, permissions in {"viewer": ours.filter(codename__startswith="view_"), "operator": ours}.items():
        Group.objects.get_or_create(name=name)[0].permissions.add(*permissions)
