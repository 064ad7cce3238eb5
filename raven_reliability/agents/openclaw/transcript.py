"""Find a turn in its session's transcript, which alone outlives the gateway's restarts.

The gateway forgets a run's id ten minutes after its end, and at every restart. It then resumes the turn under a new id.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from raven_reliability.agents.openclaw.gateway import Fault, Gateway
from raven_reliability.agents.openclaw.wire import Page, Row, Waited, Whole

OURS = "raven-"  # begins each session and key. A steering message's key begins with its turn's
TOO_LARGE = "answer_too_large"
PAGE_ROWS, PAGE_BYTES = 100, 2**20
LONGEST_MESSAGE = 2_000_000  # characters, and the most that the gateway gives


@dataclass(repr=False)
class Trace:
    """What the gateway has of one turn."""

    state: Page
    found: bool = False  # its message is in the transcript
    last: bool = True  # nobody has begun another turn since, so the session's status is this turn's
    read: set[str] = field(default_factory=set)  # the keys of the messages that reached the agent
    said: list[Row] = field(default_factory=list)  # the agent's answers and errors, oldest first


async def glance(gateway: Gateway, session: str) -> Page:
    return await gateway.call("chat.history", {"sessionKey": session, "limit": 1, "maxChars": 1000}, Page)


async def trace(gateway: Gateway, session: str, key: str, steers: Sequence[str] = ()) -> Trace:
    """Read backwards, no further than the latest turn of ours. Only answers are kept, however many tools ran."""
    params = {"sessionKey": session, "limit": PAGE_ROWS, "maxBytes": PAGE_BYTES}
    page = await gateway.call("chat.history", params | {"inputRunIds": [key, *steers]}, Page)
    seen = Trace(page, read={one.run_id for one in page.input_receipts if one.state == "consumed"})
    offset = 0
    while True:
        for row in reversed(page.messages):
            if row.key.startswith(key):
                seen.read.add(row.key)
                if row.key == key:
                    seen.found = True
                    return seen
            elif row.key.startswith(OURS):
                return Trace(seen.state)
            elif row.role == "user" and not (row.provenance or row.steered):  # typed into OpenClaw's own interface
                seen.last, seen.said = False, []
            elif _is_answer(row):
                seen.said.insert(0, row)
        if not page.has_more or page.next_offset <= offset:
            return Trace(seen.state)
        page = await gateway.call("chat.history", params | {"offset": (offset := page.next_offset)}, Page)


def _is_answer(row: Row) -> bool:
    return row.role == "assistant" and row.stop_reason != "toolUse" and not row.openclaw_stream_fallback


async def whole(gateway: Gateway, session: str, row: Row) -> Row:
    """A page cuts long messages short."""
    if not row.truncated:
        return row
    params = {"sessionKey": session, "messageId": row.id, "maxChars": LONGEST_MESSAGE}
    message = (await gateway.call("chat.message.get", params, Whole)).message
    if not message or message.truncated:
        raise Fault(TOO_LARGE)
    return message


async def has_ended(gateway: Gateway, key: str, within_ms: int = 0) -> bool:
    """False also if the gateway does not know the run."""
    return (await gateway.call("agent.wait", {"runId": key, "timeoutMs": within_ms}, Waited)).status in ("ok", "error")
