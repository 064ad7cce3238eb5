"""Answers that every route shares: a request that goes nowhere, and a database that is not there."""

import logging

from django.db import connection
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.deprecation import MiddlewareMixin

from outbox.db.outages import OUTAGE, Locked
from raven_reliability.admin import error_pages

log = logging.getLogger("raven_reliability.web")

RETRY_AFTER_SECONDS = {429: 5, 503: 1}
HEALTH_CHECKS = ("/healthz", "/readyz")


def is_for_api(request: HttpRequest) -> bool:
    return request.path_info.startswith("/api/")


def is_for_person(request: HttpRequest) -> bool:
    return not request.path_info.startswith(("/api/", "/hooks/", "/metrics", *HEALTH_CHECKS))


def refusal(status: int, code: str, detail: str) -> HttpResponse:
    response = JsonResponse({"code": code, "detail": detail}, status=status)
    if status in RETRY_AFTER_SECONDS:
        response["Retry-After"] = RETRY_AFTER_SECONDS[status]
    return response


def fault() -> HttpResponse:
    return refusal(500, "internal", "This is a fault in the service, and its log says where.")


def needs_token(whose: str) -> HttpResponse:
    response = refusal(401, "unauthorized", f"Authorization: needs `Bearer` and the token of {whose}")
    response["WWW-Authenticate"] = "Bearer"
    return response


def unavailable(request: HttpRequest, error: Exception) -> HttpResponse:
    if isinstance(error, Locked):  # usual under load, for a call in a batch
        log.info("conversation.locked")
    else:
        log.warning("database.unavailable", extra={"fields": {"error": type(error.__cause__ or error).__name__}})
    if is_for_person(request):
        return error_pages.no_database(request)
    return refusal(503, "unavailable", "The database did not confirm. It is safe to repeat the request.")


class SharedAnswers(MiddlewareMixin):
    def process_request(self, request: HttpRequest) -> None:
        if request.path_info in HEALTH_CHECKS:
            request.META["HTTP_HOST"] = "localhost"  # a load balancer asks by an address that is no allowed host

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        """Django and ninja refuse a wrong method before any handler of ours, with no body that helps."""
        if response.status_code != 405:
            return response
        if is_for_person(request):
            wrong = error_pages.refused(request, 405)
        else:
            wrong = refusal(405, "wrong_method", "method: this path does not take it")
        response.content, response["Content-Type"] = wrong.content, wrong["Content-Type"]
        response["Content-Length"] = len(wrong.content)
        return response

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if not isinstance(error, OUTAGE):
            return None
        connection.close()
        return unavailable(request, error)
