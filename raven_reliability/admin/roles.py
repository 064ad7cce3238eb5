"""A role is what a user may do: everything, as an admin, or what one group permits."""

from django.contrib.auth.models import Group, User

from turns.monitoring.concerns import counted

ADMIN = "admin"
# Rights that are no single role, such as two groups. They stay until someone chooses a role.
UNCHANGED = "unchanged"
MEANINGS = {"viewer": "sees turns, deliveries and channels", "operator": "also retries, cancels and pauses"}


def choices(user: User) -> list[tuple[str, str]]:
    groups = sorted(
        Group.objects.all(), key=lambda group: (group.name != "viewer", group.name != "operator", group.name)
    )
    return [
        *([(UNCHANGED, f"As it is: {describe(user)}")] if user.pk and role_of(user) == UNCHANGED else []),
        *((str(group.pk), ": ".join(filter(None, [_name(group), MEANINGS.get(group.name)]))) for group in groups),
        (ADMIN, "admin: may do everything, and manages users"),
    ]


def role_of(user: User) -> str:
    if not user.is_staff:
        return UNCHANGED
    if user.is_superuser:
        return ADMIN
    groups = list(user.groups.all())
    return str(groups[0].pk) if len(groups) == 1 and not user.user_permissions.all() else UNCHANGED


def describe(user: User) -> str:
    if not user.is_staff:
        return "none (cannot log in)"
    if user.is_superuser:
        return ADMIN
    names = sorted(map(_name, user.groups.all()))
    if own := len(user.user_permissions.all()):
        names.append(f"{counted(own, 'permission')} of their own")
    return ", ".join(names) or "none"


def assign(user: User, role: str) -> None:
    user.is_staff, user.is_superuser = True, role == ADMIN
    user.save(update_fields=["is_staff", "is_superuser"])
    user.groups.set([] if role == ADMIN else [int(role)])
    user.user_permissions.clear()


def _name(group: Group) -> str:
    return f"{group.name} (a group)" if group.name == ADMIN else group.name
