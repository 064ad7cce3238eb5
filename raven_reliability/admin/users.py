"""The pages of users and groups."""

from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.auth import admin as stock
from django.contrib.auth.forms import AdminPasswordChangeForm, PasswordChangeForm, UserCreationForm, UsernameField
from django.contrib.auth.models import Group, Permission, User
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.html import format_html, format_html_join

from raven_reliability.admin import roles
from raven_reliability.admin.buttons import BUTTONS
from raven_reliability.admin.last_admin import KeepsAnAdmin
from raven_reliability.admin.words import anchor, moment, url

# Django makes many more, for tables that have no page here.
PERMISSIONS = {
    "turns.view_turn": "See turns, and the overview",
    "outbox.view_deliveryrecord": "See deliveries",
    "outbox.view_channel": "See channels",
    **{one.permission: f"{one.label} {one.model._meta.verbose_name_plural}" for one in BUTTONS.values()},
    "auth.view_user": "See users",
    "auth.change_user": "Change users, and so make anyone an admin",
    "auth.add_user": "Add users, if they may also change them",
    "auth.view_group": "See groups",
    "auth.change_group": "Change groups, and so gain any permission",
    "auth.add_group": "Add groups",
    "auth.delete_group": "Delete groups",
}


class WithRole(forms.ModelForm):  # type: ignore[type-arg]
    role = forms.ChoiceField(widget=forms.RadioSelect(attrs={"class": "radiolist"}))

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        field: Any = self.fields["role"]
        field.choices = roles.choices(self.instance)
        field.initial = roles.role_of(self.instance) if self.instance.pk else None

    def _save_m2m(self) -> None:
        if "role" in self.changed_data:
            roles.assign(self.instance, self.cleaned_data["role"])


class NewUserForm(WithRole, UserCreationForm):  # type: ignore[type-arg]
    pass


class UserForm(WithRole):
    class Meta:
        field_classes = {"username": UsernameField}
        help_texts = {"is_active": "Untick it to remove this user. It ends their logins, and keeps their log."}


class OnlyThePassword:
    """Hashing is slow. Saving the whole row would undo a deactivation or a change of role that was made meanwhile."""

    def save(self, commit: bool = True) -> Any:
        user = super().save(commit=False)  # type: ignore[misc]
        user.save(update_fields=["password"])
        return user


class OwnPasswordForm(OnlyThePassword, PasswordChangeForm):
    required_css_class = "required"


class PasswordForm(OnlyThePassword, AdminPasswordChangeForm):  # type: ignore[type-arg]
    """Django's own can also take a password away, which here would only lock its user out."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields.pop("usable_password", None)
        for field in self.fields.values():
            field.required = True


class UserAdmin(KeepsAnAdmin, stock.UserAdmin):  # type: ignore[type-arg]
    form, add_form, change_password_form = UserForm, NewUserForm, PasswordForm
    add_form_template = None
    change_user_password_template = "admin/password.html"
    add_fieldsets = ((None, {"fields": ["username", "password1", "password2", "role"]}),)
    list_display = ["username", "role", "active", "logged_in"]
    list_filter = []
    search_fields = []

    def get_queryset(self, request: HttpRequest) -> QuerySet[User]:
        return super().get_queryset(request).prefetch_related("groups", "user_permissions")

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        if not obj:
            return self.add_fieldsets
        access = ["role", "is_active", "new_password"] if self.has_change_permission(request) else ["is_active"]
        return [(None, {"fields": ["username", *access, "first_name", "last_name", "email"]})]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return ["new_password"]

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        """Deleting a user would delete the log of what they did. Make them inactive instead."""
        return False

    def response_add(self, request: HttpRequest, obj: User, post_url_continue: str | None = None) -> HttpResponse:
        """Back to the list. Django's own goes on to a second form."""
        return admin.ModelAdmin.response_add(self, request, obj, post_url_continue)

    def role(self, user: User) -> str:
        return roles.describe(user)

    @admin.display(description="status", ordering="is_active")
    def active(self, user: User) -> str:
        return format_html(
            '<span class="badge {}">{}</span>', *(("ok", "active") if user.is_active else ("", "inactive"))
        )

    @admin.display(description="last login (UTC)", ordering="last_login")
    def logged_in(self, user: User) -> str:
        return moment(user.last_login) or "never"

    @admin.display(description="password")
    def new_password(self, user: User) -> str:
        return anchor(url(User, "password_change", user.pk), "Set a new password")


class GroupForm(forms.ModelForm):  # type: ignore[type-arg]
    permissions = forms.TypedMultipleChoiceField(
        coerce=int,
        required=False,
        widget=forms.CheckboxSelectMultiple(attrs={"class": "radiolist"}),
        help_text="An action also needs the permission to see its rows.",
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        rows = Permission.objects.values_list("content_type__app_label", "codename", "pk")
        ids = {f"{app}.{codename}": pk for app, codename, pk in rows}
        self._shown = {ids[name]: label for name, label in PERMISSIONS.items()}
        self._held = [permission.pk for permission in self.initial.get("permissions", ())]
        field: Any = self.fields["permissions"]
        field.choices = self._shown.items()
        self.initial["permissions"] = [pk for pk in self._held if pk in self._shown]

    def clean_permissions(self) -> list[int]:
        """What the form does not show, it does not take away."""
        return [*self.cleaned_data["permissions"], *(pk for pk in self._held if pk not in self._shown)]


class GroupAdmin(KeepsAnAdmin):
    form = GroupForm
    list_display = ["name", "may"]
    ordering = ["name"]

    def get_fields(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        return ["name", "may" if obj and not self.has_change_permission(request) else "permissions"]

    def may(self, group: Group) -> str:
        held = {".".join(names) for names in group.permissions.values_list("content_type__app_label", "codename")}
        labels = [(label,) for name, label in PERMISSIONS.items() if name in held]
        return format_html_join("", "<div>{}</div>", labels) or "Nothing"
