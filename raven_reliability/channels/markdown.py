"""An agent's Markdown, reduced to the styles that chat platforms have."""

import re
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Literal

from markdown_it import MarkdownIt, rules_inline
from markdown_it.helpers import parseLinkLabel, parseLinkTitle
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode

from outbox.base.content import Attachment, Attachments
from raven_reliability.channels.cjk import CjkParser
from raven_reliability.channels.link_targets import parse_target

Style = Literal["bold", "italic", "strike", "code", "pre", "link", "quote"]

INLINE_STYLES: dict[str, Style] = {"strong": "bold", "em": "italic", "s": "strike"}
LINKABLE = re.compile(r"(https?://|mailto:)[^\s<>]+", re.IGNORECASE)
PUNCTUATION = re.compile(r"[\\`*_~\[\]<>&!|#]")


def _bracket(state: StateInline, silent: bool) -> bool:
    """If it is never closed, nor is any before it. The library would search to the end again for each of those."""
    if silent and parseLinkLabel(state, state.pos) < 0:
        state.pos = state.posMax
        return True
    return rules_inline.link(state, silent)


RULES_BY_MARK = {
    "\n": rules_inline.newline,
    "\\": rules_inline.escape,
    "`": rules_inline.backtick,
    "~": rules_inline.strikethrough.tokenize,
    "*": rules_inline.emphasis.tokenize,
    "_": rules_inline.emphasis.tokenize,
    "[": _bracket,
    "!": rules_inline.image,
    "<": rules_inline.autolink,
    "&": rules_inline.entity,
}


def _rule_for_the_mark(state: StateInline, silent: bool) -> bool:
    """The library would try all twelve of its rules at every mark."""
    return RULES_BY_MARK.get(state.src[state.pos], rules_inline.text)(state, silent)


class ChatMarkdown(MarkdownIt):
    """HTML stays text, and only web and mail addresses become links: other schemes can mention a user."""

    def __init__(self) -> None:
        super().__init__("js-default")
        self.inline = CjkParser()
        self.helpers = SimpleNamespace(  # type: ignore[assignment]
            parseLinkLabel=parseLinkLabel, parseLinkDestination=parse_target, parseLinkTitle=parseLinkTitle
        )
        # Unbalanced brackets cost time in proportion to the nesting that is allowed.
        self.configure("js-default", {"html": False, "breaks": True, "maxNesting": 20})
        self.disable("reference")  # a definition may be in another chunk, so it stays as it was written
        self.inline.ruler.at("text", _rule_for_the_mark)
        self.inline.ruler.enableOnly("text")

    def validateLink(self, url: str) -> bool:
        return LINKABLE.fullmatch(url) is not None

    def parse_whole(self, source: str) -> list[Token] | None:
        """None if it is nested too deeply, since the parser drops whatever is past its limit."""
        tokens, deepest = self.parse(source), self.options["maxNesting"] - 2
        return None if any(token.level >= deepest for token in tokens) else tokens


PARSER = ChatMarkdown()


@dataclass(frozen=True)
class Styled:
    style: Style
    children: "list[Node]"
    value: str = ""  # a link's address, or a code block's language


Node = str | Styled


def parse(source: str) -> list[Node]:
    """Headings become bold, lists become lines with bullets, and tables keep their columns as code."""
    if (tokens := PARSER.parse_whole(source)) is None:
        return [source]
    try:
        return _blocks(SyntaxTreeNode(tokens).children, "\n\n", "")
    except RecursionError:  # thousands of nested emphasis delimiters
        return [source]


def _blocks(nodes: list[SyntaxTreeNode], gap: str, indent: str) -> list[Node]:
    joined: list[Node] = []
    for node in nodes:
        joined += [gap + indent] if joined else []
        joined += _block(node, indent)
    return joined


def _block(node: SyntaxTreeNode, indent: str) -> list[Node]:
    match node.type:
        case "heading":
            return [Styled("bold", _inline(node))]
        case "fence" | "code_block":
            return [Styled("pre", [node.content.removesuffix("\n")], node.info.strip().partition(" ")[0])]
        case "blockquote":
            return [Styled("quote", _blocks(node.children, "\n\n", ""))]
        case "bullet_list" | "ordered_list":
            return _blocks(node.children, "\n", indent)
        case "list_item":
            return [f"{node.info}. " if node.info else "• ", *_blocks(node.children, "\n", f"{indent}  ")]
        case "table":
            return [Styled("pre", [_table(node)])]
        case "hr":
            return ["———"]
    return _inline(node)


def _inline(parent: SyntaxTreeNode) -> list[Node]:
    nodes: list[Node] = []
    for node in parent.children:
        match node.type:
            case "softbreak" | "hardbreak":
                nodes.append("\n")
            case "code_inline":
                nodes.append(Styled("code", [node.content]))
            case "link" | "image":
                address = str(node.attrs["href" if node.type == "link" else "src"])
                nodes.append(Styled("link", _inline(node) or [address], address))
            case kind if kind in INLINE_STYLES:
                nodes.append(Styled(INLINE_STYLES[kind], _inline(node)))
            case _:
                nodes += _inline(node) if node.children else [node.content]
    return nodes


def _table(table: SyntaxTreeNode) -> str:
    rows = [[_cell(_inline(cell)) for cell in row.children] for section in table.children for row in section.children]
    widths = [min(max(map(len, column)), 40) for column in zip(*rows, strict=True)]
    return "\n".join(" | ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _cell(nodes: list[Node]) -> str:
    text = ""
    for node in nodes:
        words = node if isinstance(node, str) else _cell(node.children)
        text += f"{words} ({node.value})" if isinstance(node, Styled) and node.value not in ("", words) else words
    return text


def with_links(text: str, attachments: Attachments) -> str:
    """Attachments leave as links. One that has no web address is still named."""
    return "\n\n".join(filter(None, [text, "\n".join(map(_link, attachments))]))


def literal(words: str) -> str:
    """One line of Markdown that shows exactly these words."""
    return PUNCTUATION.sub(r"\\\g<0>", " ".join(words.split()))


def _link(attachment: Attachment) -> str:
    address = PARSER.normalizeLink(attachment.url or "")
    if not PARSER.validateLink(address):
        return f"📎 {literal(str(attachment))}"
    return f"📎 [{literal(attachment.name)}](<{address}>)" if attachment.name else f"📎 <{address}>"
