"""Django's error handlers: a page for a person, and no page for a program."""

import sys

from django.core.exceptions import DisallowedHost
from django.http import HttpRequest, HttpResponse
from django.views import defaults

from outbox.db.outages import OUTAGE
from raven_reliability.admin import error_pages
from raven_reliability.web.middleware import fault, is_for_person, refusal, unavailable


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    if not is_for_person(request):
        return defaults.bad_request(request, exception)
    if outage := _outage_behind(exception):  # Django takes any session that it cannot save for a deleted one
        return unavailable(request, outage)
    return error_pages.unknown_host() if isinstance(exception, DisallowedHost) else error_pages.refused(request, 400)


def forbidden(request: HttpRequest, exception: Exception) -> HttpResponse:
    return error_pages.refused(request, 403)


def stale_form(request: HttpRequest, reason: str = "") -> HttpResponse:
    return error_pages.stale_form(request)


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    if is_for_person(request):
        return error_pages.refused(request, 404)
    return refusal(404, "not_found", "path: there is no such call; see /api/v1/docs")


def server_error(request: HttpRequest) -> HttpResponse:
    """An outage comes here if it is met outside a view: in a middleware, or on another error's page."""
    if isinstance(error := sys.exception(), OUTAGE):
        return unavailable(request, error)
    if is_for_person(request):
        return error_pages.broken()
    return fault()


def _outage_behind(error: BaseException | None) -> Exception | None:
    return error if error is None or isinstance(error, OUTAGE) else _outage_behind(error.__context__)
