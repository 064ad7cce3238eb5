"""The parts of the gateway's frames that we read."""

from typing import Any

from pydantic import AliasChoices, AliasPath, Field, field_validator

from turns.runners.wire import Wire


def at(*path: str, default: Any = ...) -> Any:
    return Field(default, validation_alias=AliasPath(*path))


def either(*names: str) -> Any:
    """An image has its fields in the block itself, and any other file has them under `attachment`."""
    return Field("", validation_alias=AliasChoices(*names, *(AliasPath("attachment", name) for name in names)))


class Frame(Wire):
    id: str = ""
    event: str = ""
    ok: bool = False
    payload: Any = {}
    code: Any = at("error", "code", default="")
    detail: str = at("error", "details", "code", default="")
    retryable: bool = at("error", "retryable", default=False)
    retry_after_ms: float = at("error", "retryAfterMs", default=0)


class Hello(Wire):
    version: str = at("server", "version", default="")
    boot: str = at("server", "bootId", default="")  # new at each start
    uptime_ms: float = at("snapshot", "uptimeMs", default=0)
    scopes: list[str] = at("auth", "scopes", default=[])
    largest_frame: int = at("policy", "maxPayload")
    largest_file: int = at("policy", "attachments", "maxBytes", default=0)
    largest_image: int = at("policy", "attachments", "maxImageBytes", default=0)


class Block(Wire):
    type: str = ""
    text: str = ""
    artifact_id: str = either("artifactId")
    url: str = either("url")
    name: str = either("label", "alt", "fileName")
    mime_type: str = either("mimeType")


class Row(Wire):
    """A message of a transcript. One that is stored may be shown as several rows with the same `id`."""

    role: str = ""
    content: list[Block] = []
    stop_reason: str = ""
    provenance: Any = None  # on what OpenClaw tells itself, as when it resumes a turn
    openclaw_stream_fallback: Any = None  # on the words that go before a tool call
    id: str = at("__openclaw", "id", default="")
    idempotency_key: str = at("__openclaw", "idempotencyKey", default="")
    steered: str = at("__openclaw", "steerTargetRunId", default="")
    truncated: bool = at("__openclaw", "truncated", default=False)

    @field_validator("content", mode="before")
    @classmethod
    def text_is_one_block(cls, content: Any) -> Any:
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    @property
    def key(self) -> str:
        """What a user's message was sent under."""
        return self.idempotency_key.removesuffix(":user") if self.role == "user" else ""

    @property
    def text(self) -> str:
        return "\n".join(block.text for block in self.content if block.type == "text").strip()


class Input(Wire):
    """A message that was accepted, but is not in the transcript under its own key."""

    run_id: str = ""
    state: str = ""


class Page(Wire):
    messages: list[Row]
    has_more: bool = False
    next_offset: int = 0
    input_receipts: list[Input] = []
    inputs: list[Input] = at("pendingInputs", "items", default=[])
    session: str = at("sessionInfo", "key")
    status: str | None = at("sessionInfo", "status", default=None)
    active: bool = at("sessionInfo", "hasActiveRun")
    active_runs: list[str] | None = at("sessionInfo", "activeRunIds", default=None)
    latest_run: str = at("inFlightRun", "runId", default="")
    draft: str = at("inFlightRun", "text", default="")

    @property
    def queued(self) -> list[str]:
        return [one.run_id for one in self.inputs if one.state == "queued"]

    @property
    def runs(self) -> list[str]:
        """Those at work that it names, with the queued first."""
        return list(dict.fromkeys(filter(None, [*self.queued, *(self.active_runs or ()), self.latest_run])))

    @property
    def unfinished(self) -> bool:
        """With no active run, a turn may yet be resumed after a restart, or be waiting for its subagents."""
        return self.active or bool(self.queued) or self.status in ("queued", "running")


class Whole(Wire):
    message: Row | None = None


class Waited(Wire):
    status: str  # "timeout" for a run that is at work, and for one that is not known


class Approval(Wire):
    id: str
    status: str
    expires_at_ms: float
    kind: str = at("presentation", "kind")
    command: str = at("presentation", "commandText", default="")
    title: str = at("presentation", "title", default="")
    description: str = at("presentation", "description", default="")
    detail: str = at("presentation", "detail", default="")
    warning: str | None = at("presentation", "warningText", default=None)
    node: str | None = at("presentation", "nodeId", default=None)


class Subscribed(Wire):
    key: str
    approvals: list[Approval] = at("approvalReplay", "approvals")  # those of this session and its subagents
    now_ms: float = at("approvalReplay", "updatedAtMs")


class Resolved(Wire):
    status: str = at("approval", "status")


class Event(Wire):
    session_key: str = ""
    state: str = ""
    stream: str = ""
    message: Row | None = None
    phase: Any = at("data", "phase", default="")
    tool: Any = at("data", "name", default="")
