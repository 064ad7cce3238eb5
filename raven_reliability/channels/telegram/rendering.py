"""Markdown as Telegram's text and entities. With no parse mode, nothing in the text can be taken for markup."""

import re
from typing import Any

from raven_reliability.channels.markdown import Node, Styled, parse
from raven_reliability.channels.markdown_splitting import utf16_units

MAX_UNITS = 4096
MAX_ENTITIES = 100  # Telegram drops those past about this many
ENTITY_TYPES = {"strike": "strikethrough", "link": "text_link", "quote": "blockquote"}

# Telegram finds @names by itself, everywhere but in code. An @ that ends a span may have its name in the next.
ADDRESS_OR_MENTION = re.compile(r"(https?://[^\s/]*/[!-~]*)|(?<![A-Za-z0-9])@(?=\w|\Z)", re.IGNORECASE)
WORD_JOINER = "\u2060"


def measure(text: str) -> int:
    """UTF-16 units, with room for `without_pings`."""
    return utf16_units(text) + 2 * text.count("@")


def without_pings(text: str) -> str:
    """Keep an @name from pinging anyone. It looks the same, and a web address that holds one still works."""
    return ADDRESS_OR_MENTION.sub(lambda found: found[0].replace("@", "%40" if found[1] else f"@{WORD_JOINER}"), text)


def plain(source: str, preface: str = "") -> dict[str, Any]:
    return {"text": without_pings(preface + source)}


def render(source: str, preface: str = "") -> dict[str, Any]:
    """The `text` and `entities` of a chunk; or its source, which always fits, if they would not."""
    page = Page()
    nodes = parse(source)
    starts_a_block = nodes and isinstance(nodes[0], Styled) and nodes[0].style in ("pre", "quote")
    page.write([f"{preface}\n" if preface and starts_a_block else preface, *nodes], frozenset())
    text = "".join(page.pieces)
    if page.units > MAX_UNITS or len(page.entities) > MAX_ENTITIES or text.strip() == preface.strip():
        return plain(source, preface)
    entities = sorted(page.entities, key=lambda entity: (entity["offset"], -entity["length"]))
    return {"text": text, "entities": entities} if entities else {"text": text}


class Page:
    def __init__(self) -> None:
        self.pieces: list[str] = []
        self.entities: list[dict[str, Any]] = []
        self.units = 0

    def write(self, nodes: list[Node], within: frozenset[str]) -> None:
        for node in nodes:
            if isinstance(node, str):
                self.pieces.append(node if within & {"code", "pre"} else without_pings(node))
                self.units += utf16_units(self.pieces[-1])
            elif node.style in within or (node.style == "code" and "link" in within):  # these cannot nest
                self.write(node.children, within)
            elif node.style == "link" and not node.value.lower().startswith("http"):  # Telegram finds mail addresses
                address = node.value.partition(":")[2]
                self.write(node.children if node.children == [address] else [*node.children, f" ({address})"], within)
            else:
                self._span(node, within)

    def _span(self, node: Styled, within: frozenset[str]) -> None:
        start = self.units
        self.write(node.children, within | {node.style})
        entity = {"type": ENTITY_TYPES.get(node.style, node.style), "offset": start, "length": self.units - start}
        if node.value:
            entity["url" if node.style == "link" else "language"] = node.value
        if entity["length"]:
            self.entities.append(entity)
