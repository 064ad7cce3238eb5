"""Run the test prompt in a session of its own."""

import asyncio
import json

from outbox.base.section import Finding
from outbox.ids import new_id
from raven_reliability.agents.hermes.wire import ENDED, WAITING, Accepted, Server, Status
from turns.runners.trial import PROMPT

POLL_SECONDS = 0.2


async def try_out(server: Server) -> Finding:
    status, body = await server.call_whole("POST", "v1/runs", {"input": PROMPT, "session_id": f"trial-{new_id()}"})
    if status >= 300:
        return Finding(False, f"HTTP {status}\n{body}")
    run_id, state = Accepted.model_validate_json(body).run_id, ""
    try:
        while state not in (*ENDED, WAITING):
            await asyncio.sleep(POLL_SECONDS)
            status, body = await server.call_whole("GET", f"v1/runs/{run_id}")
            if status >= 300:
                return Finding(False, f"HTTP {status}\n{body}")
            state = Status.model_validate(json.loads(body)).status
    finally:
        if state not in ENDED:
            await server.stop(run_id)
    return Finding(state == "completed", body)
