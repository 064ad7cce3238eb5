"""The agent's Markdown as the content of an event."""

import re
from collections.abc import Sequence
from html import escape
from typing import Any

from markdown_it.renderer import RendererHTML
from markdown_it.token import Token

from raven_reliability.channels.markdown import PARSER
from raven_reliability.channels.matrix.api import Json, encode

# An event holds 65,536 bytes, of which the server's ids, hashes and signatures take some.
LARGEST_CONTENT_BYTES = 60_000
# An edit carries its text twice, and its HTML as well.
CHUNK_BYTES = 12_000
TAG = "raven_reliability.key"  # on each message that we post
ROOM_PING = re.compile("@(?=room)", re.IGNORECASE)


class Renderer(RendererHTML):
    def image(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        """Clients drop an image that is not on a homeserver, so link to it."""
        address = str(tokens[idx].attrs["src"])
        return f'<a href="{escape(address)}">{escape(tokens[idx].content or address)}</a>'


def measure(text: str) -> int:
    """Bytes as JSON, in which a control character takes six."""
    return len(encode({"": text})) - len('{"":""}')


def plain(preface: str, text: str) -> Json:
    """A notice, which other bots do not answer. It mentions nobody, whatever its words."""
    # Servers from before m.mentions search the body for @room. A word joiner hides it from them alone.
    return {"msgtype": "m.notice", "body": ROOM_PING.sub("@\u2060", preface + text), "m.mentions": {}}


def formatted(preface: str, text: str) -> Json:
    if (tokens := PARSER.parse_whole(text)) is None:
        return plain(preface, text)
    html = escape(preface) + Renderer().render(tokens, PARSER.options, {}).strip()
    return plain(preface, text) | {"format": "org.matrix.custom.html", "formatted_body": html}


def as_edit(content: Json, event_id: str) -> Json:
    relation = {"rel_type": "m.replace", "event_id": event_id}
    return plain("* ", content["body"]) | {"m.new_content": content, "m.relates_to": relation}


def fits(content: Json) -> bool:
    return len(encode(content)) <= LARGEST_CONTENT_BYTES
