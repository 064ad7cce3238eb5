"""An agent's Markdown, in the part of Markdown that Weixin shows.

It shows bold, code, quotes and tables. Tencent's own client keeps small headings, images and italic Chinese from it.
"""

import re
import unicodedata

from raven_reliability.channels.cjk import is_cjk
from raven_reliability.channels.markdown import PARSER, PUNCTUATION, Node, Styled, parse
from raven_reliability.channels.markdown_splitting import utf16_units
from raven_reliability.channels.reading import joined, labelled, quoted

MAX_UNITS = 4000
MARKERS = {"bold": "**", "italic": "*", "strike": "~~"}
LINE_END = re.compile(r"\r\n?|\n")
STARTS_A_BLOCK = ("`", ">", "|")


def render(source: str, preface: str = "") -> str:
    """The chunk's text; or its source, which always fits, if that would not."""
    text = _around_tables(source)
    if not text.strip() or utf16_units(f"{preface}\n{text}") > MAX_UNITS:
        text = source
    return f"{preface.rstrip()}\n\n{text}" if preface and text.startswith(STARTS_A_BLOCK) else preface + text


def _around_tables(source: str) -> str:
    """Tables stay as they were written. As code, columns of Chinese would not line up."""
    lines, parts, start = LINE_END.split(source), [], 0
    for token in PARSER.parse(source) if "|" in source else []:
        if token.type == "table_open" and token.map and not token.level:
            first, end = token.map
            parts += [_write(parse("\n".join(lines[start:first]))), "\n".join(lines[first:end])]
            start = end
    return joined([*parts, _write(parse("\n".join(lines[start:])))])


def _write(nodes: list[Node], within: frozenset[str] = frozenset()) -> str:
    return "".join(_plain(node) if isinstance(node, str) else _styled(node, within) for node in nodes)


def _plain(words: str) -> str:
    """Escaped only where it would be taken for markup, in case a phone shows the backslashes."""
    if PUNCTUATION.search(words) and any(one.markup for one in PARSER.parseInline(words)[0].children or []):
        return PUNCTUATION.sub(r"\\\g<0>", words)
    return words


def _styled(node: Styled, within: frozenset[str]) -> str:
    if node.style in ("code", "pre"):
        return _code(str(node.children[0]), node.value if node.style == "pre" else None)
    if node.style == "link" and node.children in ([node.value], [node.value.removeprefix("mailto:")]):
        return str(node.children[0])
    words = _write(node.children, within | {node.style})
    if node.style == "link":
        return labelled(words, node.value)
    if node.style == "quote":
        return quoted(words)
    if node.style in within or (node.style == "italic" and any(map(is_cjk, words))):
        return words
    return _enclosed(words, MARKERS[node.style])


def _code(code: str, language: str | None) -> str:
    ticks = "`" * (max(map(len, re.findall("`+", code)), default=0) + 1)
    if language is not None:
        return f"{ticks:`<3}{language}\n{code}\n{ticks:`<3}"
    return f"{ticks} {code} {ticks}" if "`" in code else f"`{code}`"


def _enclosed(words: str, marker: str) -> str:
    """Wide punctuation moves outside, since CommonMark leaves `**注意。**明天` open."""
    wide = "".join({one for one in words if is_cjk(one) and unicodedata.category(one).startswith("P")})
    inner = words.strip(f"{wide} ")
    return words.replace(inner, f"{marker}{inner}{marker}", 1) if inner else words
