"""Take a request to its view: an async one on the event loop, any other through Django's handler on a thread.

Django's own async handler would go to a thread and back for each middleware, and start a thread for each request.
"""

from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from functools import partial
from inspect import iscoroutinefunction
from typing import Any

from django.core.handlers.exception import response_for_exception
from django.core.handlers.wsgi import WSGIHandler
from django.http import HttpRequest, HttpResponse
from django.middleware.clickjacking import XFrameOptionsMiddleware
from django.middleware.common import CommonMiddleware
from django.middleware.security import SecurityMiddleware
from django.urls import Resolver404, get_resolver

from outbox.db.outages import OUTAGE
from raven_reliability.web.middleware import SharedAnswers, unavailable
from raven_reliability.web.shortcut import shortcut
from raven_reliability.web.threads import Threads

# Those of settings.MIDDLEWARE that a call with no login needs, in the same order. None of them blocks.
CALL_MIDDLEWARE = (SharedAnswers, SecurityMiddleware, CommonMiddleware, XFrameOptionsMiddleware)


class Views:
    def __init__(self, page_threads: Threads) -> None:
        self._page_threads, self._django = page_threads, WSGIHandler()
        middleware: list[Any] = [kind(self._django.get_response) for kind in CALL_MIDDLEWARE]
        self._before = [one.process_request for one in middleware if hasattr(one, "process_request")]
        self._after = [one.process_response for one in reversed(middleware)]
        self._urls = get_resolver()
        self._urls.check()  # imports every view now, instead of during the first request

    async def answer(self, request: HttpRequest) -> HttpResponse:
        try:
            if not (view := shortcut(request) or self._async_view(request)):
                return await self._page_threads.run(lambda: self._page(request))
            for before in self._before:
                before(request)
            response = await view()
        except OUTAGE as error:
            response = unavailable(request, error)
        except Exception as error:
            response = response_for_exception(request, error)
        for after in self._after:
            response = after(request, response)
        return response

    def _async_view(self, request: HttpRequest) -> Callable[[], Awaitable[HttpResponse]] | None:
        with suppress(Resolver404):
            if iscoroutinefunction((match := self._urls.resolve(request.path_info)).func):
                return partial(match.func, request, *match.args, **match.kwargs)
        return None

    def _page(self, request: HttpRequest) -> HttpResponse:
        """A static file comes as a stream, which only a thread may read."""
        response: Any
        with closing(self._django.get_response(request)) as response:
            if response.streaming:
                return HttpResponse(b"".join(response), status=response.status_code, headers=response.headers)
            page: HttpResponse = response
            return page
