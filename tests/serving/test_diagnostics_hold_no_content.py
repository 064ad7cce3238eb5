"""Through the real server: what people wrote, and every credential, stays out of logs, statuses and refusals."""

import json

from aiohttp import web

from outbox.base.content import MAX_REQUEST_BYTES
from tests.fakes import agents
from tests.fakes.webhook import SECRET
from tests.harness.configs import client
from tests.harness.service import TOKEN

CANARY = "canary"
FIELDS = {
    "conversation": "canary-conversation",
    "sender": "canary-sender",
    "context": {"canary-key": "canary-value"},
    "attachments": [{"url": "https://files.example/canary", "name": "canary.pdf"}],
}
HEADERS = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}


def test_no_content_or_credential_is_in_debug_logs_or_statuses(make_service, receiver):
    async def refuse(event, request):
        if event["data"]["text"] == "canary refused":
            return web.Response(status=400, reason=CANARY, text=json.dumps(event))

    receiver.answer = refuse
    config = agents.table() + agents.table("leaky", "blurt") + receiver.config() + receiver.config("leak", "leaky")
    service = make_service(config + client("shop", "leak"), log_level="debug").start()

    service.wait_for(service.say("canary text", **FIELDS), "completed", "delivered")
    service.wait_for(service.say("canary refused", **FIELDS), "completed", "failed")
    service.wait_for(service.say("canary crash", "leak", **FIELDS), "failed", "delivered")
    answers = [
        service.api("GET", "/turns"),
        service.api("GET", "/turns?conversation=canary-conversation"),
        service.api("GET", "/turns", token="canary-token"),
        service.api("POST", "/turns", FIELDS | {"text": [CANARY]}),
        service.request("POST", "/api/v1/turns", '{"canary', HEADERS),
        service.request("GET", "/canary"),
        service.request("GET", "/admin/login/", headers={"Host": "canary.example"}),
    ]
    assert [answer.status for answer in answers] == [200, 200, 401, 422, 400, 404, 400]
    service.stop()

    stored = [service.rows(f"SELECT * FROM {table}") for table in ("django_q_task", "turns_lease", "outbox_attempt")]
    diagnostics = f"{service.log} {[answer.body for answer in answers]} {stored}"
    assert "agent.crashed" in service.log
    assert "attempt.rejected" in service.log
    password = (service.home / "initial-admin-password").read_text().strip()
    assert [word for word in (CANARY, TOKEN, SECRET.removeprefix("whsec_"), password) if word in diagnostics] == []


def test_a_chunked_request_is_read_and_an_oversized_one_is_refused_clearly(make_service, receiver):
    service = make_service(agents.table() + receiver.config() + client("shop")).start("--only", "web")
    body = json.dumps({"channel": "shop", "conversation": "c1", "message_id": "m1", "text": "in pieces"}).encode()
    padding = b" " * 3 * MAX_REQUEST_BYTES

    def post(content):
        return service.request("POST", "/api/v1/turns", content, HEADERS).status

    assert [post(body + padding), post(iter([body, padding]))] == [413, 413]
    assert service.rows("SELECT text FROM turns_turn") == []
    assert post(iter([body[:20], body[20:]])) == 201
    assert service.rows("SELECT text FROM turns_turn") == [("in pieces",)]
