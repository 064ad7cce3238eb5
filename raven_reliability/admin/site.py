"""Our own site, so that nothing registers itself: a schedule in django-q2's tables would name any function to run."""

from typing import Any

from django.contrib import admin
from django.contrib.auth.admin import GroupAdmin, UserAdmin
from django.contrib.auth.models import Group, User
from django.http import HttpRequest
from django.template.response import TemplateResponse

from outbox.models import Channel, DeliveryRecord
from raven_reliability.admin import front, logins
from raven_reliability.admin.channels import ChannelAdmin
from raven_reliability.admin.lists import DeliveryAdmin, TurnAdmin
from turns.models import Turn


class Site(admin.AdminSite):
    site_header = site_title = "raven-reliability"
    site_url = None
    enable_nav_sidebar = False

    def index(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> TemplateResponse:
        if not request.user.has_perm("turns.view_turn"):
            context = {"title": "Ask to be added to the group viewer or operator"}
            return TemplateResponse(request, "admin/base_site.html", self.each_context(request) | context, status=403)
        return TemplateResponse(request, "admin/front.html", self.each_context(request) | front.read(request))

    def login(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> Any:
        if request.method != "POST":
            return super().login(request, extra_context)
        if not logins.admit(request):
            context = self.each_context(request) | {"title": "Too many attempts"}
            headers = {"Retry-After": str(logins.WINDOW_SECONDS)}
            return TemplateResponse(request, "admin/throttled.html", context, status=429, headers=headers)
        response = super().login(request, extra_context)
        if response.status_code == 302:
            logins.remember(request, response)
        return response


class LastingUserAdmin(UserAdmin):  # type: ignore[type-arg]
    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        """Deleting a user would delete the log of what they did. Make them inactive instead."""
        return False


site = Site()
site.register(Turn, TurnAdmin)
site.register(DeliveryRecord, DeliveryAdmin)
site.register(Channel, ChannelAdmin)
site.register(User, LastingUserAdmin)
site.register(Group, GroupAdmin)
