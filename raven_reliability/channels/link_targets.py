"""Find the end of a Markdown link's address.

The library walks there in Python, again from each `](`, so a text full of unfinished links costs it 32 passes.
"""

import re
from types import SimpleNamespace

from markdown_it import helpers
from markdown_it.common.utils import unescapeAll

DEEPEST = 32  # brackets within brackets, as in the library
PLAIN = r"[^()\\\x00-\x20\x7f]++|\\(?:[^ ]|\Z)"


def _balanced(depth: int) -> str:
    """Atomic groups, since `(…)*+` matches wrongly before Python 3.11.5."""
    return rf"(?>(?:{PLAIN}|\({_balanced(depth - 1)}\))*)" if depth else f"(?>(?:{PLAIN})*)"


ADDRESS = re.compile(_balanced(DEEPEST))


def parse_target(source: str, start: int, end: int) -> object:
    """As the library's `parseLinkDestination`."""
    if source.startswith("<", start):
        return helpers.parseLinkDestination(source, start, end)
    found = ADDRESS.match(source, start, end)
    if not (found and found[0]) or source.startswith("(", found.end(), end):
        return SimpleNamespace(ok=False)
    return SimpleNamespace(ok=True, pos=found.end(), str=unescapeAll(found[0]))
