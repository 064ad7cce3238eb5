"""Users get a role in one form, keep the rights that they had, and cannot lock out the last admin."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Group, Permission, User
from django.core.cache import caches
from django.core.management import call_command
from django.db import connection
from django.test import Client

from raven_reliability.admin import last_admin, roles
from raven_reliability.admin.users import OwnPasswordForm, PasswordForm
from tests.harness.operators import CHANNELS, DELIVERIES, TURNS

pytestmark = pytest.mark.django_db

USERS, GROUPS = "/admin/auth/user/", "/admin/auth/group/"
OLD, NEW = "the first password", "another long password"


def permissions(*codenames):
    return Permission.objects.filter(codename__in=codenames)


def group(name, *codenames):
    made = Group.objects.create(name=name)
    made.permissions.set(permissions(*codenames))
    return made


def user(name, *groups, **fields):
    made = User.objects.create_user(name, password=OLD, **{"is_staff": True} | fields)
    made.groups.set(Group.objects.filter(name__in=groups))
    return made


def logged_in(who):
    client = Client()
    client.force_login(who)
    return client


def role(name):
    return name if name == "admin" else Group.objects.get(name=name).pk


def edit(client, who, **changes):
    """Send the user's form as it is shown, but for the changes."""
    path = f"{USERS}{who.pk}/change/"
    shown = {field.name: field.value() for field in client.get(path).context["adminform"].form}
    return client.post(path, shown | changes, follow=True)


def admins():
    return [one.username for one in User.objects.filter(is_superuser=True, is_staff=True, is_active=True)]


@pytest.fixture
def root():
    caches["logins"].clear()
    return user("root", is_superuser=True)


@pytest.fixture
def boss(root):
    return logged_in(root)


@pytest.mark.parametrize("other", [{"is_active": False}, {"is_staff": False}, {"password": "!none"}])
@pytest.mark.parametrize("how", ["deactivate", "demote", "both"])
def test_the_last_admin_cannot_step_down(root, boss, how, other):
    User.objects.filter(pk=user("unable", is_superuser=True).pk).update(**other)
    off, down = {"is_active": False}, {"role": role("operator")}

    page = edit(boss, root, first_name="changed", **{"deactivate": off, "demote": down, "both": off | down}[how])

    assert "lock out the last admin" in page.text
    assert ("root" in admins(), User.objects.get(pk=root.pk).first_name, LogEntry.objects.count()) == (True, "", 0)
    assert boss.get(USERS).status_code == 200


def test_no_admin_can_be_deleted_or_lose_their_password(root, boss):
    assert boss.post(f"{USERS}{root.pk}/delete/", {"post": "yes"}).status_code == 403
    boss.post(USERS, {"action": "delete_selected", "_selected_action": root.pk, "post": "yes"})
    boss.post(f"{USERS}{root.pk}/password/", {"usable_password": "false", "unset-password": "1"})

    assert User.objects.get().check_password(OLD)


def test_an_admin_may_step_down_once_there_is_another(root, boss):
    edit(boss, user("next", "viewer"), role="admin")

    edit(boss, root, role=role("viewer"))

    assert admins() == ["next"]


def test_where_only_a_group_manages_users_it_cannot_be_emptied_or_deleted():
    managers = group("managers", "change_user", "change_group", "delete_group")
    client = logged_in(manager := user("manager", "managers"))

    pages = [
        client.post(f"{GROUPS}{managers.pk}/change/", {"name": "managers"}, follow=True),
        client.post(f"{GROUPS}{managers.pk}/delete/", {"post": "yes"}, follow=True),
        edit(client, manager, role=role("viewer")),
    ]
    client.post(GROUPS, {"action": "delete_selected", "_selected_action": managers.pk, "post": "yes"})

    assert ["lock out the last admin" in page.text for page in pages] == [True] * 3
    assert User.objects.get().has_perm("auth.change_user")


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("targets", [(0, 1), (1, 0)], ids=["themselves", "each other"])
def test_of_two_admins_who_are_removed_at_once_one_stays(monkeypatch, targets):
    both = [user(name, is_superuser=True) for name in ("a", "b")]
    clients, meeting, count = [logged_in(one) for one in both], threading.Barrier(2), last_admin._who_is_left

    def count_together():
        """Unless a lock keeps them apart, each counts before the other commits."""
        left = count()
        with suppress(threading.BrokenBarrierError):
            meeting.wait(1)
        return left

    def deactivate(client, target):
        try:
            client.post(f"{USERS}{both[target].pk}/change/", {"username": both[target].username, "role": "admin"})
        finally:
            connection.close()

    monkeypatch.setattr(last_admin, "_who_is_left", count_together)
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(deactivate, clients, targets))

    assert len(admins()) == 1


@pytest.mark.parametrize(("kind", "prefix"), [(PasswordForm, ""), (OwnPasswordForm, "new_")])
def test_setting_a_password_undoes_no_change_of_role(root, kind, prefix):
    form = kind(user("next", "viewer"), {"old_password": OLD, f"{prefix}password1": NEW, f"{prefix}password2": NEW})
    roles.assign(User.objects.get(username="next"), "admin")

    assert form.is_valid()
    form.save()

    assert "next" in admins()


@pytest.mark.parametrize(
    ("name", "statuses"), [("viewer", [200, 403, 403]), ("operator", [200, 200, 403]), ("admin", [200, 200, 200])]
)
def test_one_form_adds_a_user_who_can_log_in_with_their_role(boss, name, statuses):
    added = boss.post(f"{USERS}add/", {"username": "ada", "password1": NEW, "password2": NEW, "role": role(name)})
    assert added.url == USERS

    ada = Client()
    ada.post("/admin/login/", {"username": "ada", "password": NEW})
    assert [ada.get(path).status_code for path in (TURNS, f"{TURNS}act/retry/", USERS)] == statuses


@pytest.mark.parametrize("wrong", [{"role": ""}, {"role": "unchanged"}, {"role": "999"}, {"username": "ROOT"}])
def test_a_new_user_needs_a_role_and_a_name_of_their_own(boss, wrong):
    form = {"username": "ada", "password1": NEW, "password2": NEW, "role": "admin"}

    assert list(boss.post(f"{USERS}add/", form | wrong).context["adminform"].form.errors) == list(wrong)
    assert User.objects.count() == 1


def test_the_list_shows_each_role_and_who_is_active(boss):
    user("ada", "operator"), user("bob", "viewer", is_active=False), user("cy"), user("di", "viewer", is_staff=False)
    user("ed", "viewer", "operator").user_permissions.set(permissions("view_user"))

    shown = re.findall(r'"field-role">([^<]*)<.*?badge[^>]*>(\w+)', boss.get(USERS).text)

    assert shown == [
        ("operator", "active"),
        ("viewer", "inactive"),
        ("none", "active"),
        ("none (cannot log in)", "active"),
        ("operator, viewer, 1 permission of their own", "active"),
        ("admin", "active"),
    ]


def test_rights_that_are_no_single_role_stay_until_a_role_is_chosen(boss):
    def rights():
        rows = User.objects.order_by("pk")
        return [(one.is_staff, one.is_superuser, set(one.groups.all()), one.get_all_permissions()) for one in rows]

    group("pausers", "pause_channel")
    mixed = user("mixed", "viewer", "pausers")
    mixed.user_permissions.set(permissions("retry_turn"))
    others = [user("barred", "operator", is_staff=False), user("both", "viewer", is_superuser=True), user("bare")]
    before = rights()

    for one in (mixed, *others):
        assert "was changed successfully" in edit(boss, one, first_name="renamed").text
    assert rights() == before

    edit(boss, mixed, role=role("viewer"))
    assert User.objects.get(pk=mixed.pk).get_all_permissions() == user("plain", "viewer").get_all_permissions()


@pytest.mark.parametrize(
    ("codename", "path"),
    [("view_deliveryrecord", DELIVERIES), ("view_channel", CHANNELS), ("view_user", USERS), ("view_group", GROUPS)],
)
def test_a_narrower_role_lands_on_a_page_that_it_may_see(root, codename, path):
    group("narrow", codename)
    user("ada", "narrow")
    ada = Client()

    page = ada.post("/admin/login/", {"username": "ada", "password": OLD}, follow=True)

    assert (page.status_code, page.request["PATH_INFO"]) == (200, path)
    tabs = re.search(r'<nav class="tabs".*?</nav>', page.text, re.DOTALL)[0]
    assert re.findall(r'href="([^"]*)"', tabs) == [path]


def test_who_may_only_see_users_and_groups_changes_neither(root):
    auditors = group("auditors", "view_user", "view_group", "add_session")
    ada = logged_in(user("ada", "auditors"))

    for path in (f"{USERS}{root.pk}/change/", f"{GROUPS}{auditors.pk}/change/"):
        page = ada.get(path)
        assert (page.status_code, "md5" in page.text, "add session" in page.text) == (200, False, False)
        assert ada.post(path, {"username": "root", "name": "auditors"}).status_code == 403


def test_a_group_is_offered_only_permissions_that_mean_something_and_loses_no_other(boss):
    old = group("old", "view_turn", "add_session", "view_schedule")
    path = f"{GROUPS}{old.pk}/change/"

    offered = Permission.objects.filter(pk__in=re.findall(r'name="permissions" value="(\d+)"', boss.get(path).text))
    boss.post(path, {"name": "old", "permissions": [permissions("view_channel").get().pk]})

    assert set(offered.exclude(content_type__app_label="auth")) == set(
        Group.objects.get(name="operator").permissions.all()
    )
    assert {one.content_type.model for one in offered.filter(content_type__app_label="auth")} == {"user", "group"}
    assert not offered.filter(codename="delete_user")
    assert set(old.permissions.all()) == set(permissions("view_channel", "add_session", "view_schedule"))


@pytest.mark.parametrize("deactivated", ["in the admin", "by an earlier release"])
def test_reactivating_a_user_revives_no_old_login(boss, deactivated):
    old_login, colleague = logged_in(ada := user("ada", "viewer")), logged_in(user("bob", "viewer"))
    if deactivated == "in the admin":
        edit(boss, ada, is_active=False)
    else:
        User.objects.filter(pk=ada.pk).update(is_active=False)

    edit(boss, ada, is_active=True)

    assert [client.get(TURNS).status_code for client in (old_login, colleague, boss)] == [302, 200, 200]
    assert old_login.post("/admin/login/", {"username": "ada", "password": OLD}).status_code == 302
    edit(boss, ada, role=role("operator"))
    assert old_login.get(TURNS).status_code == 200


@pytest.fixture
def first_password(settings, tmp_path, transactional_db):
    settings.HOME = tmp_path
    (file := tmp_path / "initial-admin-password").write_text(f"{OLD}\n")
    return file


@pytest.mark.parametrize("how", ["own page", "user's page", "changepassword"])
def test_changing_the_first_password_removes_its_file(first_password, root, boss, monkeypatch, how):
    if how == "own page":
        boss.post("/admin/password_change/", {"old_password": OLD, "new_password1": NEW, "new_password2": NEW})
    elif how == "user's page":
        boss.post(f"{USERS}{root.pk}/password/", {"password1": NEW, "password2": NEW})
    else:
        monkeypatch.setattr("getpass.getpass", lambda prompt: NEW)
        call_command("changepassword", "root")

    assert (User.objects.get().check_password(NEW), first_password.exists()) == (True, False)


def test_the_file_stays_while_its_password_works(first_password, root, boss):
    boss.post(f"{USERS}add/", {"username": "ada", "password1": NEW, "password2": NEW, "role": "admin"})
    boss.post(f"{USERS}{User.objects.get(username='ada').pk}/password/", {"password1": OLD, "password2": OLD})
    boss.post(f"{USERS}{root.pk}/password/", {"password1": "short", "password2": "short"})
    edit(boss, root, username="renamed")

    assert Client().post("/admin/login/", {"username": "renamed", "password": OLD}).status_code == 302
    assert first_password.exists()
