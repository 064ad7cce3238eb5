"""Take a request to its view: an async one on the event loop, any other through Django's handler on a thread.

Django's own async handler would go to a thread and back for each middleware, and start a thread for each request.
"""

from contextlib import closing, suppress
from inspect import iscoroutinefunction
from typing import Any

from django.core.handlers.exception import response_for_exception
from django.core.handlers.wsgi import WSGIHandler
from django.http import HttpRequest, HttpResponse
from django.middleware.clickjacking import XFrameOptionsMiddleware
from django.middleware.common import CommonMiddleware
from django.middleware.security import SecurityMiddleware
from django.urls import Resolver404, ResolverMatch, get_resolver

from outbox.db.outages import OUTAGE
from raven_reliability.web.middleware import SharedAnswers, unavailable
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
        match = None
        with suppress(Resolver404):
            match = self._urls.resolve(request.path_info)
        try:
            if not (match and iscoroutinefunction(match.func)):
                return await self._page_threads.run(lambda: self._page(request))
            response = await self._call(request, match)
        except OUTAGE as error:
            response = unavailable(request, error)
        except Exception as error:
            response = response_for_exception(request, error)
        for after in self._after:
            response = after(request, response)
        return response

    async def _call(self, request: HttpRequest, match: ResolverMatch) -> HttpResponse:
        for before in self._before:
            before(request)
        response: HttpResponse = await match.func(request, *match.args, **match.kwargs)
        return response

    def _page(self, request: HttpRequest) -> HttpResponse:
        """A static file comes as a stream, which only a thread may read."""
        response: Any
        with closing(self._django.get_response(request)) as response:
            if response.streaming:
                return HttpResponse(b"".join(response), status=response.status_code, headers=response.headers)
            page: HttpResponse = response
            return page
