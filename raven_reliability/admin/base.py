"""A read-only list that never counts its table, with a page for each row and confirmed actions."""

from functools import partial
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.views.main import PAGE_VAR, ChangeList
from django.core.exceptions import BadRequest, PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect, QueryDict
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils.html import format_html_join

from outbox.base.content import MAX_ID_LENGTH, clean
from outbox.operations.bulk import Rows
from raven_reliability.admin import actions, search
from raven_reliability.admin.buttons import BUTTONS, Button
from raven_reliability.admin.filters import spans_history
from raven_reliability.admin.words import url
from turns.history import newest_on

LAST_PAGE = 100_000


class UncountedList(ChangeList):
    def get_ordering(self, request: HttpRequest, queryset: Rows) -> list[Any]:
        return list(queryset.query.order_by)

    def get_results(self, request: HttpRequest) -> None:
        """Find the page's ids first, with no join that could lead the planner off the filter's index."""
        page = min(max(self.page_num, 1), LAST_PAGE)
        start = (page - 1) * self.list_per_page
        ids = self._ids(request, start, start + self.list_per_page + 1)
        admin: Any = self.model_admin
        rows = admin.for_listing(self.model._default_manager.all()).in_bulk(ids[: self.list_per_page])
        self.result_list = [rows[pk] for pk in ids if pk in rows]
        self.result_count, self.full_result_count = start + len(ids), None
        self.show_admin_actions, self.can_show_all, self.multi_page = bool(ids), False, False
        self.newer = self.get_query_string({PAGE_VAR: page - 1}) if page > 1 else ""
        self.older = self.get_query_string({PAGE_VAR: page + 1}) if len(ids) > self.list_per_page else ""

    def _ids(self, request: HttpRequest, start: int, end: int) -> list[Any]:
        channel, agent = request.GET.get("channel", ""), request.GET.get("agent", "")
        is_plain = request.GET.keys() <= {"channel", "agent", "state", PAGE_VAR}
        # Walking all rows by age would take long to fill a page for a channel or an agent that is seldom used.
        if (channel or agent) and is_plain and spans_history(self.model, request.GET):
            return newest_on(self.model, channel, agent, "state" in request.GET, end)[start:]
        return list(self.queryset.values_list("pk", flat=True)[start:end])

    @property
    def found(self) -> Any:
        return next((spec for spec in self.filter_specs if isinstance(spec, search.Found)), None)


class ReadOnlyAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    change_list_template = "admin/list.html"
    list_display_links = None
    list_per_page = 50
    show_facets = admin.ShowFacets.NEVER
    sortable_by = ()
    searchable = True

    def for_listing(self, rows: Rows) -> Rows:
        """Prefetch, never join: PostgreSQL may start a join from the conversation, and read all of its history."""
        return rows

    def describe(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        """The `facts` and `events` of a row's page, and its `buttons`."""
        raise NotImplementedError

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return UncountedList

    def get_changelist_instance(self, request: HttpRequest) -> ChangeList:
        """Django would filter on any column named in the URL, which gives away text one guess at a time."""
        filters: Any = self.list_filter
        allowed, query = {PAGE_VAR, *(each.parameter_name for each in filters)}, QueryDict(mutable=True)
        for key, value in request.GET.items():
            if key.removesuffix("__exact") not in allowed or "\0" in value:
                raise BadRequest("no such filter")
            if value:
                query[key.removesuffix("__exact")] = str(value)
        request.GET = query  # type: ignore[assignment]
        changelist = super().get_changelist_instance(request)
        changelist.title = str(self.opts.verbose_name_plural).capitalize()
        return changelist

    def get_urls(self) -> list[URLPattern]:
        name, guard = f"{self.opts.app_label}_{self.opts.model_name}", self.admin_site.admin_view
        return [
            path("act/<name>/", guard(self.act_view), name=f"{name}_act"),
            path("search/", guard(self.search_view), name=f"{name}_search"),
            *super().get_urls(),
        ]

    def buttons(self, request: HttpRequest) -> list[Button]:
        return [button for button in BUTTONS.values() if button.model is self.model and button.allowed(request)]

    def get_actions(self, request: HttpRequest) -> dict[str, Any]:
        def ask(button: Button, _: Any, request: HttpRequest, rows: Rows) -> HttpResponse:
            how = "id" if request.POST.get("select_across", "0") == "0" else "all"
            return actions.confirm(
                request, button, rows, [how, *request.GET], request.get_full_path(), self._context(request)
            )

        return {button.name: (partial(ask, button), button.name, button.label) for button in self.buttons(request)}

    def get_list_display(self, request: HttpRequest) -> list[Any]:
        buttons = self.buttons(request)

        @admin.display(description="")
        def row_actions(row: Any) -> str:
            links = [
                (button.url(id=row.pk), button.label) for button in buttons if button.name in self.action_names(row)
            ]
            return format_html_join(" ", '<a href="{}">{}</a>', links)

        return [*self.list_display, *([row_actions] if buttons else [])]

    def action_names(self, row: Any) -> list[str]:
        """The names of the actions to offer for a row."""
        raise NotImplementedError

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        if "q" in request.GET:
            return self.search_view(request)
        filters = {key: value for key, value in request.GET.items() if value and key != PAGE_VAR}
        whole = [(button.label, button.url(**filters)) for button in self.buttons(request)] if filters else []
        context = {"whole_filter": whole, "search_url": self.searchable and url(self.model, "search")}
        return super().changelist_view(request, context)

    def search_view(self, request: HttpRequest) -> HttpResponse:
        if not (self.searchable and self.has_view_permission(request)):
            raise PermissionDenied
        value = clean((request.POST or request.GET).get("q", "")).strip()[: MAX_ID_LENGTH + 1]
        if request.method == "GET" and "q" not in request.GET:  # a new login returns here, without what was posted
            messages.warning(request, "Your login had expired, so nothing was searched for. Search again.")
        if not value:
            return HttpResponseRedirect(url(self.model, "changelist"))
        return HttpResponseRedirect(url(self.model, "changelist", found=search.begin(self.model, value)))

    def act_view(self, request: HttpRequest, name: str) -> HttpResponse:
        """A GET only asks for confirmation, for the rows of the filter in its URL. No filter means no rows.

        A form posts to a URL with no filter, and after a new login the browser returns there with a GET.
        """
        button = BUTTONS.get(name)
        if not (button and button in self.buttons(request) and self.has_view_permission(request)):
            raise PermissionDenied
        if request.method == "POST":
            return actions.carry_out(request, button, self._context(request))
        chosen = request.GET.keys() - {PAGE_VAR} and all(request.GET.values())
        rows = self.get_changelist_instance(request).queryset
        rows, chosen_by = (rows, list(request.GET)) if chosen else (rows.none(), [])
        one = rows.values_list("pk", flat=True).first() if "id" in request.GET else None
        back = url(self.model, "change", one) if one else reverse("admin:index")
        return actions.confirm(request, button, rows, chosen_by, back, self._context(request))

    def change_view(self, request: HttpRequest, object_id: str, *_: Any, **__: Any) -> HttpResponse:
        """Django's own would take SQLite's write lock, only to read."""
        if request.method == "POST" or not self.has_view_permission(request):
            raise PermissionDenied
        if "\0" in object_id or not (row := self.get_object(request, object_id)):
            raise Http404
        context = self._context(request) | {"title": f"{str(self.opts.verbose_name).capitalize()} {row}"}
        return TemplateResponse(request, "admin/row.html", context | self.describe(request, row))

    def action_links(self, request: HttpRequest, row: Any) -> list[tuple[str, str]]:
        return [
            (each.label, each.url(id=row.pk)) for each in self.buttons(request) if each.name in self.action_names(row)
        ]

    def _context(self, request: HttpRequest) -> dict[str, Any]:
        return self.admin_site.each_context(request) | {"opts": self.opts}
