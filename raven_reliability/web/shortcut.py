"""Answer a busy call without ninja's dispatch, if nothing is wrong with it. ninja answers all the others."""

import json
from collections.abc import Awaitable, Callable
from functools import partial

from django.http import HttpRequest, HttpResponse

from raven_reliability.web.api import PREFIX, api
from raven_reliability.web.auth import client_with
from raven_reliability.web.calls import DirectCall, direct_call


def shortcut(request: HttpRequest) -> Callable[[], Awaitable[HttpResponse]] | None:
    scheme, _, token = request.META.get("HTTP_AUTHORIZATION", "").partition(" ")
    is_a_call = request.method == "POST" and request.path_info.startswith(PREFIX) and scheme == "Bearer"
    if not (is_a_call and (client := client_with(token))):
        return None
    try:
        call = direct_call(request.path_info.removeprefix(PREFIX), lambda: json.loads(request.body))
    except (ValueError, RecursionError):
        return None
    request.auth = client  # type: ignore[attr-defined]
    return partial(_answer, request, call) if call else None


async def _answer(request: HttpRequest, call: DirectCall) -> HttpResponse:
    try:
        status, body = await call.make(request)
    except Exception as error:
        return api.on_exception(request, error)
    return api.create_response(request, body, status=status)
