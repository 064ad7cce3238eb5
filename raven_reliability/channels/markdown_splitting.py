"""Split Markdown into chunks that each stand alone, measured in a platform's own unit.

The source is split, and each chunk is rendered when it is sent. That keeps the work inside the transaction linear and
small, and makes the chunk itself a plain-text fallback that is known to fit.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

# It must add up: the measure of a text is the sum of its parts' measures, and at least its length.
Measure = Callable[[str], int]

BLANK_LINES = re.compile(r"\n\s*\n")
SHORTEST_BLOCK = 64  # shorter paragraphs are taken together, or a long list would cost a step for each item
# Up to 12 spaces, for a block inside a list. Longer markers are left as text, so that reopening one always fits.
FENCE = re.compile(r"^( {0,12})(`{3,12}(?=[^`\n]*$)|~{3,12}(?!~))[ \t]*([\w+#.-]{0,24}).*", re.ASCII | re.MULTILINE)
JOINER = "\u200d"
LONGEST_CHARACTER = 32  # in code points; past that, a pile of combining marks is cut anywhere


def utf16_units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


@dataclass(frozen=True)
class Block:
    """Paragraphs with the blank lines after them, or a fenced code block."""

    text: str
    reopen: str = ""  # for code: what starts it again in the next chunk
    close: str = ""


def split_markdown(source: str, limit: int, measure: Measure = len) -> list[str]:
    """Cut between blocks if possible, else at a line, a word or a character. Cut code is closed and reopened."""
    chunks: list[str] = []
    current: list[str] = []
    used = 0
    for block in _blocks(source):
        size = measure(block.text)
        if used + size <= limit:
            current.append(block.text)
            used += size
            continue
        if size <= limit:
            pieces = ["".join(current), block.text]
        elif block.close:
            pieces = ["".join(current), *_cut_code(block, limit, measure)]
        else:  # it has to be cut anyway, so it may as well fill the chunk before it
            pieces = ["".join(current), *_cut(block.text, limit, measure, first_room=limit - used)]
            pieces[:2] = [pieces[0] + pieces[1]]
        chunks += pieces[:-1]
        current, used = [pieces[-1]], measure(pieces[-1])
    return [chunk.strip("\n") for chunk in [*chunks, "".join(current)] if chunk.strip()]


def _blocks(source: str) -> Iterator[Block]:
    start = 0
    while opening := FENCE.search(source, start):
        yield from _paragraphs(source, start, opening.start())
        indent, marker, language = opening.groups()
        closing = _closing_line(len(indent), marker).search(source, opening.end())
        start = closing.end() if closing else len(source)
        yield Block(source[opening.start() : start], f"{marker}{language}\n", marker)
    yield from _paragraphs(source, start, len(source))


def _paragraphs(source: str, start: int, stop: int) -> Iterator[Block]:
    while start < stop:
        gap = BLANK_LINES.search(source, start + SHORTEST_BLOCK, stop)
        end = gap.end() if gap else stop
        yield Block(source[start:end])
        start = end


@cache
def _closing_line(indent: int, marker: str) -> re.Pattern[str]:
    return re.compile(rf"\n(?! {{{indent + 4}}})[^\S\n]*{marker}+[^\S\n]*(?:\n|\Z)")


def _cut_code(block: Block, limit: int, measure: Measure) -> list[str]:
    text = block.text.lstrip(" ")  # out of its list, so that every piece opens and closes alike
    room = limit - measure(f"{block.reopen}\n{block.close}")
    pieces = _cut(text, room, measure, first_room=room)
    if len(pieces) > 1 and pieces[-1].strip() == block.close:  # nothing is left but the block's own end
        pieces[-1] = ""
    last = len(pieces) - 1
    return [
        (block.reopen if index else "") + piece + ("" if index == last else "\n" * (piece[-1] != "\n") + block.close)
        for index, piece in enumerate(pieces)
        if piece
    ]


def _cut(text: str, limit: int, measure: Measure, first_room: int) -> list[str]:
    """Pieces that join back into `text`. The first is empty if its room is too small to be worth using."""
    pieces, start, room = ([], 0, first_room) if first_room >= limit // 2 else ([""], 0, limit)
    while (end := _furthest(text, start, room, measure)) < len(text):
        end = _good_end(text, start, end)
        pieces.append(text[start:end])
        start, room = end, limit
    return [*pieces, text[start:]]


def _furthest(text: str, start: int, room: int, measure: Measure) -> int:
    end, step = start, room
    while step and end < len(text):
        if (size := measure(text[end : end + step])) <= room:
            end, room = end + step, room - size
        else:
            step //= 2
    return min(end, len(text))


def _good_end(text: str, start: int, end: int) -> int:
    for separator in ("\n", ". ", "。", " "):
        if (found := text.rfind(separator, (start + end) // 2, end)) >= 0:
            return found + len(separator)
    earliest = max(start, end - LONGEST_CHARACTER)
    return next((cut for cut in range(end, earliest, -1) if not _inside_a_character(text, start, cut)), end)


def _inside_a_character(text: str, start: int, cut: int) -> bool:
    """Accents, emoji sequences, skin tones and flags are each several code points."""
    following = text[cut]
    if unicodedata.category(following).startswith("M") or JOINER in (following, text[cut - 1]):
        return True
    if "\U0001f3fb" <= following <= "\U0001f3ff" or "\U000e0020" <= following <= "\U000e007f":
        return True
    run_start = cut
    while run_start > start and _is_flag_half(text[run_start - 1]):
        run_start -= 1
    return _is_flag_half(following) and (cut - run_start) % 2 == 1


def _is_flag_half(character: str) -> bool:
    return "\U0001f1e6" <= character <= "\U0001f1ff"
