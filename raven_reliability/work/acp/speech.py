"""Gather a session's updates into what a person is to read."""

from collections.abc import Sequence
from pathlib import Path

from raven_reliability.client import Attachment, Reply
from raven_reliability.client.transfers import MAX_ATTACHMENTS
from raven_reliability.work.acp.agent import Json
from raven_reliability.work.acp.content import file_in, words_in
from raven_reliability.work.process import MAX_OUTPUT_BYTES


class Speech:
    """Words from before a tool are kept, as a paragraph of their own: they may be the answer, and the tool a note."""

    def __init__(self, own_folders: Sequence[Path]) -> None:
        self.text = ""
        self.tools: dict[str, Json] = {}  # those under way, by id
        self.tool_events = 0  # how many have begun, and how many have ended
        self.has_spoken = False
        self._own_folders = own_folders
        self._files: list[Json] = []
        self._more_files = 0
        self._message_id: object = None
        self._is_broken_off = False

    def __bool__(self) -> bool:
        return bool(self.text.strip() or self._files)

    @property
    def activity(self) -> str:
        return " ".join(str(next(reversed(self.tools.values())).get("title", "")).split()) if self.tools else ""

    def hear(self, update: Json) -> None:
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": dict(block)}:
                self._is_broken_off |= update.get("messageId") not in (None, self._message_id)
                self._message_id = update.get("messageId") or self._message_id
                self._add(block)
            case {"sessionUpdate": "tool_call" | "tool_call_update" as kind, "toolCallId": str(id)}:
                begins, ends = kind == "tool_call", update.get("status") in ("completed", "failed")
                self.tool_events += begins or ends
                self._is_broken_off |= begins
                if ends:
                    self.tools.pop(id, None)
                elif begins or id in self.tools:
                    self.tools[id] = updated(self.tools.get(id, {}), update)
            case {"sessionUpdate": "user_message_chunk"}:
                self._is_broken_off = True

    def take(self) -> Reply:
        """What has been said since the last call. Its files are open."""
        files = [file_in(block, self._own_folders) for block in self._files]
        if self._more_files:
            files.append(Attachment(name=f"{self._more_files} more files", missing="too_many"))
        said = Reply(self.text.rstrip().lstrip("\n"), files)
        self.text, self._files, self._more_files = "", [], 0
        return said

    def _add(self, block: Json) -> None:
        if (words := words_in(block)) is None:
            if len(self._files) < MAX_ATTACHMENTS - 1:
                self._files.append(block)
            else:
                self._more_files += 1
        elif len(self.text) > MAX_OUTPUT_BYTES:  # the service refuses it then, so the rest need not be kept
            return
        elif self._is_broken_off:
            if words.strip():
                self.text, self._is_broken_off = f"{self.text.rstrip()}\n\n{words.lstrip()}".lstrip(), False
        else:
            self.text += words
        self.has_spoken = self.has_spoken or bool(self)


def updated(tool: Json, update: Json) -> Json:
    return tool | {key: value for key, value in update.items() if value is not None}
