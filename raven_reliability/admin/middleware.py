"""Django's login middleware, skipped for API calls: they carry a token, and it would only slow them."""

from typing import Any

from django.contrib.auth.middleware import AuthenticationMiddleware
from django.contrib.messages.middleware import MessageMiddleware
from django.contrib.sessions.middleware import SessionMiddleware
from django.http import HttpRequest
from django.utils.deprecation import MiddlewareMixin

from raven_reliability.web.middleware import is_for_api


class _NotForApi(MiddlewareMixin):
    def __call__(self, request: HttpRequest) -> Any:
        return self.get_response(request) if is_for_api(request) else super().__call__(request)


class Sessions(_NotForApi, SessionMiddleware):
    pass


class Authentication(_NotForApi, AuthenticationMiddleware):
    pass


class Messages(_NotForApi, MessageMiddleware):
    pass
