"""Every error that a person can meet is a page that says what happened, and leads on."""

from typing import Any
from urllib.parse import urlsplit

from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.cache import add_never_cache_headers

from raven_reliability.admin.site import site

WORDS = {
    400: ("That request cannot be read", "Its address has a filter that does not exist, or its form is damaged."),
    403: ("Your role does not allow this", "Nothing was changed. If you need it, ask an admin for another role."),
    404: ("There is no such page", "The address is wrong, or what it showed is past retention and has been deleted."),
    405: ("This address cannot be opened that way", "Nothing was changed. Use the button that leads here."),
}
UNKNOWN_HOST = (
    "The service does not answer to this host name",
    "Set `server.public_url` in `config.toml` to this address, and run `raven-reliability reload`.",
)
STALE_FORM = (
    "This form has expired",
    "Nothing was changed. A form expires when you log in again in another tab, or when cookies are cleared.",
    "If a fresh one fails too, allow cookies, and open the admin at the address in `server.public_url`.",
)
BROKEN = (
    "Something went wrong",
    "This is a fault in the service, and its log says where. If you were changing something, check whether it changed.",
)
NO_DATABASE = (
    "The database is not answering",
    "It is down, locked or full. What it has stored is safe, and work goes on by itself once it is back.",
    "Run `raven-reliability doctor` on the server to see why.",
)
UNCONFIRMED = "What you just sent may or may not have been stored. Check before you repeat it."


def refused(request: HttpRequest, status: int) -> HttpResponse:
    return _for_its_user(request, status, WORDS[status])


def unknown_host() -> HttpResponse:
    return _page(400, UNKNOWN_HOST, {})


def stale_form(request: HttpRequest) -> HttpResponse:
    """Of the referrer, only a path within the admin is used, so the link can lead nowhere else."""
    try:
        came_from = urlsplit(request.headers.get("Referer", ""))._replace(scheme="", netloc="")
    except ValueError:
        came_from = urlsplit("")
    is_ours = came_from.path.startswith(reverse("admin:index"))
    return _for_its_user(request, 403, STALE_FORM, form_url=came_from.geturl() if is_ours else "")


def broken() -> HttpResponse:
    return _page(500, BROKEN, {"user_unknown": True})


def no_database(request: HttpRequest) -> HttpResponse:
    only_reads = request.method in ("GET", "HEAD")
    words = NO_DATABASE if only_reads else (*NO_DATABASE, UNCONFIRMED)
    return _page(503, words, {"user_unknown": True, "can_reload": only_reads})


def _for_its_user(request: HttpRequest, status: int, words: tuple[str, ...], **context: Any) -> HttpResponse:
    if not hasattr(request, "user"):  # it was refused before its login was read
        return _page(status, words, {"user_unknown": True})
    return _page(status, words, site.each_context(request) | {"offers_login": True} | context, request)


def _page(
    status: int, words: tuple[str, ...], context: dict[str, Any], request: HttpRequest | None = None
) -> HttpResponse:
    """Without a request it reads no table, so it can be shown in an outage, and from the event loop."""
    title, *paragraphs = words
    said = {"title": title, "paragraphs": [one.split("`") for one in paragraphs]}  # every second piece is code
    names = {"site_title": site.site_title, "site_header": site.site_header}
    response = HttpResponse(render_to_string("admin/error.html", context | names | said, request), status=status)
    add_never_cache_headers(response)
    return response
