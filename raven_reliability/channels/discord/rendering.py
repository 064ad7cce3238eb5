"""An agent's Markdown in Discord's dialect, which has no tables, and in which `__` underlines and `||` hides."""

import re
import unicodedata

from raven_reliability.channels.markdown import Node, Styled, parse
from raven_reliability.channels.markdown_splitting import utf16_units
from raven_reliability.channels.reading import labelled

LONGEST_MESSAGE = 2000
# Every post and every edit says this, since an edit does not inherit it.
NO_PINGS: dict[str, list[str]] = {"parse": []}
DELIMITERS = {"bold": "**", "italic": "*", "strike": "~~"}
MARKUP = re.compile(
    r"""(?P<address>https?://[^\s<]+)       # Discord links it as it stands, backslashes and all
      | [\\*`] | (?<![^\W_])_ | _(?![^\W_]) # but not the underscore in snake_case
      | ~(?=~) | (?<=~)~ | \|(?=\|) | (?<=\|)\| | (?<=\])\(
      | ^(?:>|\#(?=\#*\ )|-(?=\#\ ))""",
    re.VERBOSE | re.MULTILINE,
)


def render(markdown: str, preface: str = "") -> str:
    """If escapes or a table's padding make it too long, it goes as it was written."""
    text = _prefaced(preface, _render(parse(markdown), frozenset()))
    is_usable = text.strip() != preface.strip() and utf16_units(text) <= LONGEST_MESSAGE
    return text if is_usable else source(markdown, preface)


def source(markdown: str, preface: str = "") -> str:
    """It is known to fit."""
    return _prefaced(preface, markdown)


def comparable(text: str) -> str:
    """Without what Discord may strip from a message, or `render` may close it with."""
    return "".join(one for one in text if one != "`" and unicodedata.category(one)[0] not in "CZ")


def _prefaced(preface: str, text: str) -> str:
    return (preface + ("\n" if preface and text.startswith((">", "```")) else "") + text).rstrip()


def _render(nodes: list[Node], within: frozenset[str]) -> str:
    return "".join(_escape(node) if isinstance(node, str) else _styled(node, within) for node in nodes)


def _escape(text: str) -> str:
    return MARKUP.sub(lambda found: found["address"] or f"\\{found[0]}", text)


def _styled(node: Styled, within: frozenset[str]) -> str:
    if node.style in ("pre", "code"):  # nothing can be escaped inside, so an invisible character parts backticks
        code = re.sub("`(?=`)", "`\u200b", "".join(map(str, node.children)))
        if node.style == "pre":
            return f"```{node.value}\n{code}\n```"
        return f"`` {code} ``" if "`" in code else f"`{code}`"
    inner = _render(node.children, within | {node.style})
    if node.style in within or not inner.strip():  # a second delimiter would end the first
        return inner
    if node.style == "quote":
        return "\n".join(f"> {line}" for line in inner.split("\n"))
    if node.style == "link":
        address = node.value.replace("(", "%28").replace(")", "%29")
        if node.value in (inner, f"mailto:{inner}"):
            return inner
        can_mask = address.startswith("http") and not re.search(r"://|[\[\]\n]", inner)
        return f"[{inner}]({address})" if can_mask else labelled(inner, address)
    return f"{DELIMITERS[node.style]}{inner}{DELIMITERS[node.style]}"
