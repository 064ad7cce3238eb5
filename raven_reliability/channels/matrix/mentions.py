"""Whom a message mentions: in `m.mentions`, by a pill in its HTML, or in its plain words."""

import re
from html import unescape
from urllib.parse import unquote

from raven_reliability.channels.matrix.api import Json, dig

PILL = re.compile(r"""<a href=["']https://matrix\.to/#/([^"'?<>]+)[^<>]{0,500}>([^<]*)</a>""")
USER_ID = re.compile(r"(?<!\S)@[\w.=/+-]{1,255}:[\w.-]*\w(?::\d+)?", re.ASCII)
LEADING_NAME = re.compile(r"\s*@([\w.=-]*\w)")


def without_ours(text: str, content: Json, me: str, my_name: str) -> tuple[str, bool]:
    """In the plain body, a mention is our id or else just the label of the pill that the HTML has."""
    labels = [unescape(label) for user, label in PILL.findall(_html(content)) if unquote(user) == me]
    mentioned = bool(labels) or me in _listed(content)
    link = rf"\[[^\[\]]*\]\(https://matrix\.to/#/{re.escape(me)}\)"
    rest, found = re.subn(rf"(?:{link}|{re.escape(me)}(?![\w-]|[.:]\w))[:,]? ?", "", text)
    if not found and labels and labels[0]:
        rest = re.sub(rf"(?<!\w)@?{re.escape(labels[0])}(?!\w)[:,]? ?", "", text, count=1)
    elif not found and mentioned and my_name:
        rest = re.sub(rf"^(@{re.escape(my_name)}(?!\w)[:,]?|{re.escape(my_name)}[:,]) ?", "", text)
    return text if rest == text else rest.strip(), mentioned or bool(found)


def users_in(text: str, content: Json) -> set[str]:
    pills = [unquote(target) for target, _ in PILL.findall(_html(content))]
    return {*_listed(content), *USER_ID.findall(text), *(target for target in pills if target.startswith("@"))}


def begins_with_another(text: str, content: Json, me: str, my_name: str) -> bool:
    """With a pill, or with a typed "@bob" that no client has turned into one."""
    if pill := PILL.match(_html(content).removeprefix("<p>")):
        return unquote(pill[1]).startswith("@") and unquote(pill[1]) != me
    ours = [me[1:].partition(":")[0].casefold(), *my_name.casefold().split()[:1]]
    name = LEADING_NAME.match(text)
    return name is not None and name[1].casefold() not in ours


def _listed(content: Json) -> list[str]:
    listed = dig(content, "m.mentions", "user_ids")
    return [user for user in listed if isinstance(user, str)] if isinstance(listed, list) else []


def _html(content: Json) -> str:
    return str(content.get("formatted_body", "")).rpartition("</mx-reply>")[2]
