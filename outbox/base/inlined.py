"""Find the images that an agent has written into its text as `data:` URLs."""

import binascii
import re
from dataclasses import dataclass

SIGN = "data:image/"
_DIGIT = "[A-Za-z0-9+/]"
_LINES = rf"{_DIGIT}{{64}}(?:{_DIGIT}{{12}})?\r?\n"  # as `openssl` and `base64` wrap them
_DATA = rf"(?:{_LINES})*+{_DIGIT}*+={{0,2}}"
_URL = r"data:(?P<{0}_type>image/[\w.+-]{{1,60}})(?:;[\w-]{{1,20}}=[\w.-]{{1,60}}){{0,3}};base64,(?P<{0}_data>{1})"
# Code is matched first, so that a URL in it stays as it is.
INLINED = re.compile(
    r"^[ \t]*+(?P<fence>`{3,}+|~{3,}+).*?(?:(?P=fence)|\Z)|```.*?```|`[^`\n]*`"
    rf"|!?\[(?P<alt>[^\[\]\n]{{0,200}})\]\(<?{_URL.format('linked', _DATA)}(?:\s?>?(?: \"[^\"\n]{{0,200}}\")?\)|\Z)"
    rf"|{_URL.format('bare', _DATA)}(?=(?P<shortened>\.\.\.|…)?)",
    re.DOTALL | re.MULTILINE,
)
FEWEST_DIGITS = 32  # the smallest image has more. Fewer are words about such URLs
LONGEST_EXAMPLE = 1000
# Base64 has capitals, which a long number, a hex dump or a repeated letter has not.
CUT_INSIDE = re.compile(rf"\A(…?)(?=[a-z0-9+/]{{0,200}}[A-Z]){_DIGIT}{{{LONGEST_EXAMPLE},}}={{0,2}}\)?")


@dataclass(frozen=True, repr=False)
class Image:
    type: str
    data: bytes


def without_images(text: str) -> str:
    """An image's description stays."""
    return INLINED.sub(_what_stays, text) if SIGN in text else text


def as_draft(text: str) -> str:
    """Its agent may have kept only its end, which can begin in the middle of an image."""
    return without_images(CUT_INSIDE.sub(r"\1", text))


def encoded_in(text: str) -> list[tuple[str, str]]:
    """Each image's type and base64."""
    found = filter(_is_image, INLINED.finditer(text)) if SIGN in text else ()
    return [(one["linked_type"] or one["bare_type"], one["linked_data"] or one["bare_data"]) for one in found]


def images_in(text: str) -> list[Image | None]:
    """None stands for one that cannot be decoded."""
    return [_decoded(type, data) for type, data in encoded_in(text)]


def _is_image(match: re.Match[str]) -> bool:
    digits = len(match["linked_data"] or match["bare_data"] or "")
    return digits >= (LONGEST_EXAMPLE if match["shortened"] else FEWEST_DIGITS)


def _what_stays(match: re.Match[str]) -> str:
    return match["alt"] or "" if _is_image(match) else match[0]


def _decoded(type: str, data: str) -> Image | None:
    try:
        return Image(type.lower(), binascii.a2b_base64(f"{data}=="))
    except binascii.Error:
        return None
