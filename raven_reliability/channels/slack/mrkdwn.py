"""Slack's own markup, in both directions."""

import re

from raven_reliability.channels.cjk import is_cjk
from raven_reliability.channels.markdown import Node, Styled, parse

DELIMITERS = {"bold": "*", "italic": "_", "strike": "~", "code": "`"}
REFERENCE = re.compile(r"<([^<>|]+)(?:\|([^<>]*))?>")
# Slack stores an emoji by its name, and may trim white space.
UNSTABLE = re.compile(r":[a-z0-9_+-]{1,64}:|[^\w!-~]")


def escape(text: str) -> str:
    """This also disarms every mention. A bare @here is inert, as we never ask Slack to find names."""
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def escaped_bytes(text: str) -> int:
    return len(escape(text).encode())


def render(markdown: str) -> str:
    return _render(parse(markdown), frozenset())


def _render(nodes: list[Node], within: frozenset[str]) -> str:
    text, after_a_delimiter = "", False
    for node in nodes:
        piece = escape(node) if isinstance(node, str) else _styled(node, within)
        delimited = isinstance(node, Styled) and node.style in DELIMITERS and piece.startswith(DELIMITERS[node.style])
        if text and piece and (delimited or after_a_delimiter):
            text += _boundary(text[-1] if delimited else piece[0])
        if piece:
            text, after_a_delimiter = text + piece, delimited
    return text


def _boundary(neighbour: str) -> str:
    """Slack applies a delimiter such as * only at the edge of a word, so make one."""
    if is_cjk(neighbour) and not neighbour.isspace():
        return " "
    return "\u200b" if neighbour.isalnum() else ""


def _styled(node: Styled, within: frozenset[str]) -> str:
    inner = _render(node.children, within | {node.style})
    if node.style in within or "link" in within:  # a second delimiter would end the first
        return inner
    match node.style:
        case "pre":
            return "```\n{}\n```".format(inner.replace("```", "`\u200b`\u200b`"))
        case "quote":
            return "\n".join(f"> {line}" for line in inner.split("\n"))
        case "link":
            address, label = escape(node.value).replace("|", "%7C"), " ".join(inner.split())
            return f"<{address}>" if label == address else f"<{address}|{label}>"
    delimiter = DELIMITERS[node.style]  # it does not reach past the end of a line
    return "\n".join(f"{delimiter}{line}{delimiter}" if line.strip() else line for line in inner.split("\n"))


def as_written(text: str) -> str:
    """What the person typed, without Slack's escapes and angle brackets."""
    return REFERENCE.sub(_spell_out, text).replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _spell_out(reference: re.Match[str]) -> str:
    target, label = reference[1], reference[2]
    if target[0] in "@#":
        return target[0] + (label or target[1:])
    if target[0] == "!":
        return label or f"@{target[1:]}"
    if not label or target in (label, f"mailto:{label}", f"http://{label}"):  # Slack made the link by itself
        return label or target
    return f"{label} ({target})"


def comparable(text: str) -> str:
    """The text without what Slack may change in it, for comparing what we posted with Slack's copy."""
    return UNSTABLE.sub("", as_written(text))
