"""Find the images that an agent has written into its text as `data:` URLs."""

import binascii
import re
from dataclasses import dataclass

SIGN = "data:image/"
_URL = r"data:(?P<{0}_type>image/[\w.+-]{{1,60}});base64,(?P<{0}_data>[A-Za-z0-9+/]*={{0,2}})"
# Code is matched first, so that a URL in it stays as it is.
INLINED = re.compile(
    r"(?P<fence>```|~~~).*?(?:(?P=fence)|\Z)|`[^`\n]*`"
    rf"|!?\[(?P<alt>[^\[\]\n]{{0,200}})\]\(<?{_URL.format('linked')}(?:>?(?: \"[^\"\n]{{0,200}}\")?\)|\Z)"
    rf"|{_URL.format('bare')}",
    re.DOTALL,
)


@dataclass(frozen=True, repr=False)
class Image:
    type: str
    data: bytes


def without_images(text: str) -> str:
    """For a draft, whose last image may have only begun. An image's description stays."""
    return INLINED.sub(_what_stays, text) if SIGN in text else text


def images_in(text: str) -> list[Image | None]:
    """None stands for one that cannot be decoded."""
    found = [match for match in INLINED.finditer(text) if _is_image(match)] if SIGN in text else []
    return [_decoded(one["linked_type"] or one["bare_type"], one["linked_data"] or one["bare_data"]) for one in found]


def _is_image(match: re.Match[str]) -> bool:
    return bool(match["linked_type"] or match["bare_data"])


def _what_stays(match: re.Match[str]) -> str:
    return match["alt"] or "" if _is_image(match) else match[0]


def _decoded(type: str, data: str | None) -> Image | None:
    try:
        return Image(type.lower(), binascii.a2b_base64(f"{data}==")) if data else None
    except binascii.Error:
        return None
