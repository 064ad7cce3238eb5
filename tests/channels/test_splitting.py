"""No text is lost, no chunk is over the limit, and no character or code block is broken."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outbox.base.content import Attachment
from raven_reliability.channels.markdown import PARSER, Styled, parse, with_links
from raven_reliability.channels.markdown_splitting import split_markdown, utf16_units

MEASURES = [len, utf16_units, lambda text: len(text.replace("&", "&amp;").encode())]
FAMILY, FLAG, ACCENT = "👨‍👩‍👧", "🇸🇪", "e\u0301"
PIECES = ["word", " ", "\n", "\n\n", "\n```\n", "\n  ~~~~\n", "`", "&", "漢", "x" * 150, FAMILY, FLAG * 9, ACCENT, "\r"]


def without_fences(text):
    return re.sub(r"[\s`~]", "", text)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=150).map("".join), st.integers(120, 400), st.sampled_from(MEASURES))
def test_nothing_is_lost_and_every_chunk_fits(source, limit, measure):
    chunks = split_markdown(source, limit, measure)

    assert without_fences("".join(chunks)) == without_fences(source)
    assert all(chunk.strip() and measure(chunk) <= limit for chunk in chunks)


@pytest.mark.parametrize("character", [FAMILY, FLAG, ACCENT, "👍🏽"])
def test_a_character_of_several_code_points_is_never_cut(character):
    chunks = split_markdown(character * 200, 101, utf16_units)

    assert "".join(chunks) == character * 200
    assert not any(chunk.replace(character, "") for chunk in chunks)


@pytest.mark.parametrize("item", ["- a\n", "- a\n\n"])
def test_a_long_list_is_cut_between_items_without_measuring_each(item):
    measured = []

    chunks = split_markdown(item * 10_000, 4000, lambda text: measured.append(text) or len(text))

    assert [line for chunk in chunks for line in chunk.split("\n") if line] == ["- a"] * 10_000
    assert len(measured) < 1000


def test_a_code_block_that_fits_is_kept_whole():
    code = "```python\n" + "a = 1\n\n" * 20 + "```"

    assert split_markdown(f"{'intro ' * 20}\n{code}", 200)[1] == code


def test_a_long_code_block_is_closed_and_reopened():
    lines = [f"    line_{number} = 1" for number in range(100)]

    chunks = [parse(chunk) for chunk in split_markdown("```python\n" + "\n".join(lines) + "\n```", 200)]

    assert {(node.style, node.value) for (node,) in chunks} == {("pre", "python")}
    assert [line for (node,) in chunks for line in node.children[0].split("\n")] == lines


def test_html_and_links_that_could_mention_someone_stay_text():
    source = "<b>x</b> [you](tg://user?id=1) <!channel>"

    assert "".join(parse(source)) == source


def test_deep_nesting_loses_nothing():
    assert "deep" in str(parse("> " * 200 + "deep"))


def test_attachments_leave_as_links_or_by_name():
    files = (Attachment(url="https://files.example/a b_c", name="[x]*"), Attachment(path="/tmp/_y_"))

    nodes = parse(with_links("", files))

    assert Styled("link", ["[x]*"], "https://files.example/a%20b_c") in nodes
    assert "/tmp/_y_" in PARSER.render(with_links("", files))
