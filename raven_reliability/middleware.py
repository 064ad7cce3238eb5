"""Answers that every route shares: a request that is too large or goes nowhere, and a database that is not there."""

import io
import logging
from collections.abc import Callable

from django.core.handlers.wsgi import WSGIRequest
from django.db import connection
from django.http import HttpRequest, HttpResponse, JsonResponse

from outbox.content import MAX_REQUEST_BYTES
from outbox.errors import OUTAGE

log = logging.getLogger("raven_reliability.web")

RETRY_AFTER_SECONDS = {429: 5, 503: 1}
PROBES = ("/healthz", "/readyz")


def is_for_api(request: HttpRequest) -> bool:
    return request.path_info.startswith("/api/")


def refusal(status: int, code: str, detail: str) -> HttpResponse:
    response = JsonResponse({"code": code, "detail": detail}, status=status)
    if status in RETRY_AFTER_SECONDS:
        response["Retry-After"] = RETRY_AFTER_SECONDS[status]
    return response


def unavailable(error: Exception) -> HttpResponse:
    log.warning("database.unavailable", extra={"fields": {"error": type(error.__cause__ or error).__name__}})
    connection.close()
    return refusal(503, "unavailable", "The database did not confirm. It is safe to repeat the request.")


def _as_api_error(response: HttpResponse) -> HttpResponse:
    """Django and ninja refuse a wrong path or method before any handler of ours, and not in JSON."""
    if response.status_code == 405:
        wrong = refusal(405, "wrong_method", "method: this path does not take it")
        wrong["Allow"] = response["Allow"]
        return wrong
    if response.status_code == 404 and not isinstance(response, JsonResponse):
        return refusal(404, "not_found", "path: there is no such call; see /api/v1/docs")
    return response


class Limits:
    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: WSGIRequest) -> HttpResponse:
        if request.path_info in PROBES:
            request.META["HTTP_HOST"] = "localhost"  # a load balancer asks by an address that is no allowed host
        length = int(request.META.get("CONTENT_LENGTH") or 0)
        if not length and request.method in ("POST", "PATCH") and "wsgi.input" in request.META:
            # Django would take a chunked body for an empty one.
            body = (
                request.META["wsgi.input"].read(MAX_REQUEST_BYTES + 1)
                if "HTTP_TRANSFER_ENCODING" in request.META
                else b""
            )
            request._stream, length = io.BytesIO(body), len(body)
        if length > MAX_REQUEST_BYTES:
            return refusal(413, "too_large", "request: must be at most 4 MiB")
        response = self.get_response(request)
        return _as_api_error(response) if is_for_api(request) else response

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        return unavailable(error) if isinstance(error, OUTAGE) else None
