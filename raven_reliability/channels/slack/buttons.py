"""A question's choices as buttons. Each button's value names the question and the choice."""

from collections.abc import Sequence
from typing import Any

from raven_reliability.channels.markdown_splitting import split_markdown
from raven_reliability.channels.slack.mrkdwn import escaped_bytes, render
from turns.intake.incoming import Click

Json = dict[str, Any]

SECTION_LIMIT = 3000


def question_blocks(preface: str, markdown: str, key: str, choices: Sequence[str]) -> list[Json]:
    """Slack shows a message's blocks in place of its text, so they hold the words too."""
    room = SECTION_LIMIT - 200  # rendering can add a little
    pieces = [piece for piece in (preface, *split_markdown(markdown, room, escaped_bytes)) if piece.strip()]
    buttons = [
        {"type": "button", "text": _plain(choice), "action_id": f"choice-{index}", "value": f"{key}:{index}"}
        for index, choice in enumerate(choices)
    ]
    sections = [{"type": "section", "text": _words(piece), "expand": True} for piece in pieces]
    return [*sections, {"type": "actions", "block_id": key, "elements": buttons}]


def numbered(choices: Sequence[str]) -> str:
    return "".join(f"\n{number}. {choice}" for number, choice in enumerate(choices, 1))


def read_click(action: Json) -> Click:
    question, _, choice = action["value"].rpartition(":")
    return Click(question=question, choice=int(choice))


def has_buttons(post: Json, key: str) -> bool:
    return any(block.get("block_id") == key for block in post.get("blocks") or [])


def _words(markdown: str) -> Json:
    if (text := render(markdown)).strip() and len(text.encode()) <= SECTION_LIMIT:
        return {"type": "mrkdwn", "text": text, "verbatim": True}  # or else a bare @here would ping
    return _plain(markdown)


def _plain(text: str) -> Json:
    return {"type": "plain_text", "text": text, "emoji": False}
