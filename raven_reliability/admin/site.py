"""Our own site, so that nothing registers itself: a schedule in django-q2's tables would name any function to run."""

from typing import Any

from django.contrib import admin
from django.contrib.auth.models import Group, User
from django.contrib.auth.views import PasswordChangeView
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import reverse

from outbox.models import Channel, DeliveryRecord
from raven_reliability.admin import front, logins
from raven_reliability.admin.channels import ChannelAdmin
from raven_reliability.admin.lists import DeliveryAdmin, TurnAdmin
from raven_reliability.admin.users import GroupAdmin, OwnPasswordForm, UserAdmin
from raven_reliability.admin.words import url
from turns.models import Turn


class Site(admin.AdminSite):
    site_header = site_title = "raven-reliability"
    site_url = None
    enable_nav_sidebar = False

    def index(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> Any:
        if not request.user.has_perm("turns.view_turn"):
            return self._first_list(request)
        return TemplateResponse(request, "admin/front.html", self.each_context(request) | front.read(request))

    def _first_list(self, request: HttpRequest) -> HttpResponse:
        """Where a role lands that may not see the overview."""
        for model in (DeliveryRecord, Channel, User, Group):
            if self.get_model_admin(model).has_view_permission(request):
                return HttpResponseRedirect(url(model, "changelist"))
        raise PermissionDenied

    def password_change(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> Any:
        done, context = reverse("admin:password_change_done"), self.each_context(request)
        return PasswordChangeView.as_view(form_class=OwnPasswordForm, success_url=done, extra_context=context)(request)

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


site = Site()
site.register(Turn, TurnAdmin)
site.register(DeliveryRecord, DeliveryAdmin)
site.register(Channel, ChannelAdmin)
site.register(User, UserAdmin)
site.register(Group, GroupAdmin)
