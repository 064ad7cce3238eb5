"""Throttle guesses at passwords, without letting a stranger lock an operator out.

Behind a proxy all callers share an address. So a browser that has logged in before carries a signed cookie, and is
counted apart from everyone else.
"""

import unicodedata
from contextlib import suppress

from django.conf import settings
from django.core.cache import caches
from django.http import HttpRequest, HttpResponse

from outbox.ids import digest, new_id

WINDOW_SECONDS = 60
TRIES_PER_NAME = 5
TRIES_PER_ADDRESS = 30
COOKIE = "known_browser"
COOKIE_SECONDS = 365 * 86400


def admit(request: HttpRequest) -> bool:
    """Count the try before its password is checked, so that parallel guesses gain nothing."""
    return all(_count(key) <= limit for key, limit in _limits(request).items())


def remember(request: HttpRequest, response: HttpResponse) -> None:
    for key in _limits(request):
        with suppress(ValueError):  # its window has just ended
            caches["logins"].decr(key)
    response.set_signed_cookie(
        COOKIE,
        new_id(),
        salt=_name(request),
        max_age=COOKIE_SECONDS,
        path=request.path,
        secure=settings.SESSION_COOKIE_SECURE,
        httponly=True,
        samesite="Lax",
    )


def _name(request: HttpRequest) -> str:
    """Normalised as the login form does it, or each spelling would get tries of its own."""
    return digest(unicodedata.normalize("NFKC", request.POST.get("username", "").strip()))


def _limits(request: HttpRequest) -> dict[str, int]:
    if browser := request.get_signed_cookie(COOKIE, None, salt=_name(request), max_age=COOKIE_SECONDS):
        return {f"browser:{browser}": TRIES_PER_NAME}
    return {f"address:{request.META.get('REMOTE_ADDR')}": TRIES_PER_ADDRESS, f"name:{_name(request)}": TRIES_PER_NAME}


def _count(key: str) -> int:
    caches["logins"].add(key, 0, WINDOW_SECONDS)
    with suppress(ValueError):  # its window has just ended
        return caches["logins"].incr(key)
    return 1
