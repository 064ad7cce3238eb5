"""Throttle guesses at passwords, without letting a stranger lock an operator out.

One address cannot use up a name's tries, but many can. So a browser that has logged in before carries a signed cookie,
and is counted apart from everyone else.
"""

import unicodedata
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

from django.conf import settings
from django.core.cache import caches
from django.http import HttpRequest, HttpResponse

from outbox.ids import digest, new_id

WINDOW_SECONDS = 60
TRIES_PER_CALLER = 5  # at one name, from one address or one known browser
TRIES_PER_NAME = 20
TRIES_PER_ADDRESS = 30
COOKIE = "known_browser"
COOKIE_SECONDS = 365 * 86400


def admit(request: HttpRequest) -> bool:
    """Count the try before its password is checked, so that parallel guesses gain nothing.

    A try that one limit refuses is not counted against the later ones.
    """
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
        return {f"browser:{browser}": TRIES_PER_CALLER}
    address, name = _address(request), _name(request)
    return {
        f"address:{address}": TRIES_PER_ADDRESS,
        f"caller:{address}:{name}": TRIES_PER_CALLER,
        f"name:{name}": TRIES_PER_NAME,
    }


def _address(request: HttpRequest) -> str:
    """Only a proxy of ours is believed, and only its own entry, the last. Its caller may have written the others."""
    address = _parsed(request.META.get("REMOTE_ADDR", ""))
    if address and any(address in network for network in settings.CONFIG.server.proxy_networks):
        address = _parsed(request.headers.get("X-Forwarded-For", "").rpartition(",")[2]) or address
    if isinstance(address, IPv6Address):  # one subscriber has a whole /64
        return str(IPv6Network((int(address), 64), strict=False))
    return str(address)


def _parsed(written: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(written.strip())
    except ValueError:
        return None
    return address.ipv4_mapped or address if isinstance(address, IPv6Address) else address


def _count(key: str) -> int:
    caches["logins"].add(key, 0, WINDOW_SECONDS)
    with suppress(ValueError):  # its window has just ended
        return caches["logins"].incr(key)
    return 1
