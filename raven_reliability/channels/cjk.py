"""Emphasis in Chinese, Japanese and Korean.

CommonMark wants a space beside a delimiter that touches punctuation, so it leaves `**注意。**明天` open.
"""

from unicodedata import east_asian_width

from markdown_it import MarkdownIt
from markdown_it.parser_inline import ParserInline
from markdown_it.rules_inline.state_inline import Scanned, StateInline
from markdown_it.token import Token
from markdown_it.utils import EnvType


def is_cjk(character: str) -> bool:
    return east_asian_width(character) in ("W", "F", "H")


class CjkState(StateInline):
    def scanDelims(self, start: int, canSplitWord: bool) -> Scanned:
        usual = super().scanDelims(start, canSplitWord)
        if not canSplitWord:  # underscores, which names are full of
            return usual
        end = start + usual.length
        before, after = self.src[start - 1] if start else " ", self.src[end] if end < self.posMax else " "

        def may_enclose(inner: str, outer: str) -> bool:
            # One asterisk between CJK and other punctuation is more often a pattern, as in 删除*.txt.
            return not inner.isspace() and (is_cjk(inner) or (is_cjk(outer) and usual.length > 1))

        opens, closes = may_enclose(after, before), may_enclose(before, after)
        return Scanned(usual.can_open or opens, usual.can_close or closes, usual.length)


class CjkParser(ParserInline):
    def parse(self, src: str, md: MarkdownIt, env: EnvType, tokens: list[Token]) -> list[Token]:
        """As the library's own, which has no hook for the class of its state."""
        state = CjkState(src, md, env, tokens)
        self.tokenize(state)
        for rule in self.ruler2.getRules(""):
            rule(state)
        return state.tokens
