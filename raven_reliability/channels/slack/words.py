"""Put one message's words in a call, and again in a plainer form if Slack refuses them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from raven_reliability.channels.slack.api import Answer, Api
from raven_reliability.channels.slack.buttons import numbered, question_blocks
from raven_reliability.channels.slack.mrkdwn import escape, render

MOST_BYTES = 4000  # chat.update refuses more, and chat.postMessage may split it
CONTENT = ("msg_", "invalid_blocks", "no_text", "markdown_text", "block_mismatch", "invalid_metadata", "metadata_")


@dataclass(frozen=True, repr=False)
class Words:
    markdown: str
    preface: str = ""
    key: str = ""
    choices: Sequence[str] = ()

    async def send(self, api: Api, method: str, **arguments: Any) -> Answer:
        """The plainer form is the source, which is known to fit, with numbered lines in place of buttons."""
        if method == "chat.update":
            arguments["parse"] = "none"  # by default, Slack parses an edit
        if (text := self._rendered()) or self.choices:
            blocks = (
                {"blocks": question_blocks(self.preface, self.markdown, self.key, self.choices)} if self.choices else {}
            )
            answer = await api.call(method, text=text or escape(self.preface + self.markdown), **blocks, **arguments)
            if not answer.error.startswith(CONTENT):
                return answer
            if "metadata" in answer.error:
                arguments["metadata"] = None
        text = escape(self.preface + self.markdown + numbered(self.choices))
        return await api.call(method, text=text, mrkdwn=False if method == "chat.postMessage" else None, **arguments)

    def _rendered(self) -> str:
        """Empty if it is blank or too long."""
        rendered = render(self.markdown)
        gap = "\n" if self.preface and rendered.startswith((">", "```")) else ""
        text = escape(self.preface) + gap + rendered
        return text if rendered.strip() and len(text.encode()) <= MOST_BYTES - 100 else ""
