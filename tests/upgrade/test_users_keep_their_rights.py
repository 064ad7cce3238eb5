"""The users and groups that commit 4669e4d stored may do the same after an upgrade, and after their forms are saved."""

import os

from tests.upgrade import stored

KIND = "postgresql" if os.environ.get("DATABASE_URL") else "sqlite"
# Django's own tables are the same in both releases. So this adds what the old forms could, before anything is migrated.
UPGRADE = """
from django.contrib.auth.models import Group, Permission, User
from django.core.management import call_command
from django.test import Client

def named(*codenames):
    return Permission.objects.filter(codename__in=codenames)

def rights():
    others = User.objects.filter(is_superuser=False).order_by("pk")
    flags = list(User.objects.order_by("pk").values_list("username", "password", "is_staff", "is_superuser"))
    return flags, [user.get_all_permissions() for user in others]

pausers = Group.objects.create(name="pausers")
pausers.permissions.set(named("view_channel", "pause_channel", "view_session"))
mixed = User.objects.create_user("mixed", is_staff=True)
mixed.groups.set([pausers, Group.objects.get(name="viewer")])
mixed.user_permissions.set(named("retry_turn"))
User.objects.create_user("barred").groups.add(pausers)
before = rights()
assert [len(held) for held in before[1]] == [9, 6, 3]

call_command("migrate", verbosity=0)
assert rights() == before

client = Client(headers={"host": "localhost"})
client.force_login(User.objects.get(username="admin"))
for row in (*User.objects.all(), *Group.objects.all()):
    path = f"/admin/auth/{row._meta.model_name}/{row.pk}/change/"
    shown = {field.name: field.value() for field in client.get(path).context_data["adminform"].form}
    assert client.post(path, shown).url == f"/admin/auth/{row._meta.model_name}/"
assert rights() == before
print(client.get("/admin/auth/user/").text)
"""


def test_stored_users_and_groups_keep_their_rights(make_service):
    stored.load_database(KIND, service := make_service(""))

    result = service.command("shell", "-c", UPGRADE)

    assert result.returncode == 0, result.stderr
    for role in ("admin", "operator", "pausers, viewer, 1 permission of their own", "none (cannot log in)"):
        assert f">{role}</td>" in result.stdout
