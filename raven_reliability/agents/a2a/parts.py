"""A run as the parts of a message."""

from collections.abc import Sequence
from typing import Any

from django.conf import settings

from outbox.base.content import Attached
from outbox.base.files import Files
from turns.runners.base import Run
from turns.runners.embedding import Embedded
from turns.runners.messages import as_prompt, files_in, with_attachments


def of_run(run: Run, files: Files | None, *, starts_over: bool) -> list[dict[str, Any]]:
    """With no `files`, stored files are only named."""
    parts: list[dict[str, Any]] = []
    carried = []
    if files:
        carried = _that_fit(run.attachments if run.mode == "answer" else files_in(run.messages))
        parts += [_described(file) | {"raw": Embedded(files, file)} for file in carried]
    linked = [file for file in run.attachments if file.get("url") and file.keys().isdisjoint({"id", "missing"})]
    parts += [_described(file) | {"url": file["url"]} for file in linked]

    def others(attachments: Sequence[Attached]) -> list[Attached]:
        return [file for file in attachments if file not in carried and file not in linked]

    if run.mode == "answer":  # with no name or quote before it, since the agent may compare it with "yes"
        text = with_attachments(run.text, others(run.attachments))
        if starts_over:  # as only a replay-safe agent does
            text = "\n\n".join([run.original_text, run.question, text])
    else:  # a quote still names its files, which shows whose they are
        text = as_prompt([said | {"attachments": others(said["attachments"])} for said in run.messages])
    return [{"text": text}, *parts] if text or not parts else parts


def _that_fit(attachments: Sequence[Attached]) -> list[Attached]:
    """The server holds a request in memory, and repeats it in the task's history."""
    fitting: list[Attached] = []
    room = settings.FILES.max_file_bytes
    for file in reversed(attachments):
        if "id" in file and file["size"] <= room and file not in fitting:
            fitting.insert(0, file)
            room -= file["size"]
    return fitting


def _described(file: Attached) -> dict[str, Any]:
    return {theirs: file[ours] for theirs, ours in (("filename", "name"), ("mediaType", "type")) if file.get(ours)}
