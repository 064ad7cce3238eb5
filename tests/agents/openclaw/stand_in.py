"""A stand-in for OpenClaw's gateway, with the frames that 2026.9.6 was seen to send. The test plays the agent."""

import uuid
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from aiohttp import web

from tests.agents.openclaw.real import TOKEN
from tests.fakes.server import FakeServer

SHOWN_LENGTH = 8000


class Refusal(Exception):
    def __init__(self, code, **more):
        self.error = {"code": code, "message": "words that quote a sender", **more}


class HangUp(Exception):
    pass


@dataclass
class Session:
    rows: list = field(default_factory=list)
    runs: list = field(default_factory=list)
    inputs: list = field(default_factory=list)
    status: str | None = None

    def add(self, role, content, meta=None, **fields):
        self.rows.append({"role": role, "content": content, "__openclaw": {"id": uuid.uuid4().hex, **(meta or {})}})
        self.rows[-1] |= fields


class StandIn(FakeServer):
    """A run goes on until `finish`. Set `front[method]` to `def (params, usual)` to meddle with the next such call."""

    def __init__(self):
        super().__init__()
        self.token, self.scopes, self.boot, self.uptime_ms = TOKEN, ["operator.admin"], "first", 600_000
        self.sessions, self.approvals, self.files = defaultdict(Session), {}, {}
        self.calls, self.front, self.sockets, self.keys, self.ended, self.fetched = [], {}, set(), set(), {}, []
        self.lacking = 404  # the status for a file that it does not have
        self.started, self.latest = [], None  # the messages that began a run, and the session of the last

    @property
    def session(self):
        return self.sessions[self.latest]

    def called(self, method):
        return [params for name, params in self.calls if name == method]

    def tell(self, event, session=None, **payload):
        frame = {"type": "event", "event": event, "payload": {"sessionKey": session or self.latest, **payload}}
        for socket in list(self.sockets):
            with suppress(ConnectionResetError):  # the service is hanging up
                self.call(socket.send_json(frame))

    def say(self, text, *blocks, stop="stop"):
        self.session.add("assistant", [{"type": "text", "text": text}, *blocks], stopReason=stop)

    def finish(self, text=None, *blocks, stop="stop", status="done"):
        if text is not None:
            self.say(text, *blocks, stop=stop)
        self.ended |= dict.fromkeys(self.session.runs, "ok" if status == "done" else "error")
        self.session.runs, self.session.status = [], status
        self.tell("chat", state="final")

    def read_inputs(self):
        for one in self.session.inputs:
            self.session.add("user", "more", {"idempotencyKey": f"{one['runId']}:user", "steerTargetRunId": "a run"})
        self.session.inputs = []

    def ask(self, command, session=None, seconds=1800):
        approval = {"id": uuid.uuid4().hex, "status": "pending", "expiresAtMs": seconds * 1000}
        approval |= {"presentation": {"kind": "exec", "commandText": command, "warningText": None, "nodeId": None}}
        self.approvals[approval["id"]] = session or self.latest, approval
        self.tell("session.approval", session)
        return approval

    def restart(self):
        self.down()
        self.boot, self.uptime_ms, self.keys, self.ended = uuid.uuid4().hex, 0, set(), {}
        for session in self.sessions.values():
            session.runs, session.inputs = [], [one | {"state": "interrupted"} for one in session.inputs]
        for _, approval in self.approvals.values():
            approval["status"] = approval["status"].replace("pending", "cancelled")
        self.up()

    def resume(self):
        self.session.runs = [run_id := uuid.uuid4().hex]
        self.session.add("user", "Go on.", {"idempotencyKey": f"{run_id}:user"}, provenance={"kind": "internal_system"})

    async def handle(self, request):
        if "Upgrade" not in request.headers:
            self.fetched.append(request.path)
            data = request.headers["Authorization"] == f"Bearer {self.token}" and self.files.get(request.path)
            return web.Response(body=data) if data else web.Response(status=self.lacking)
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        self.sockets.add(socket)
        try:
            await socket.send_json({"type": "event", "event": "connect.challenge", "payload": {"nonce": "n", "ts": 1}})
            async for message in socket:
                await socket.send_json(self._answer(**message.json()))
        except HangUp:
            request.transport.abort()
        finally:
            self.sockets.discard(socket)
        return socket

    def _answer(self, type, id, method, params):
        self.calls.append((method, params))
        usual = getattr(self, f"_{method.replace('.', '_')}")
        try:
            payload = self.front.pop(method, lambda *_: usual(**params))(params, lambda: usual(**params))
        except Refusal as refusal:
            return {"type": "res", "id": id, "ok": False, "error": refusal.error}
        return {"type": "res", "id": id, "ok": True, "payload": payload}

    def _connect(self, auth, **_):
        if auth["token"] != self.token:
            raise Refusal("INVALID_REQUEST", details={"code": "AUTH_TOKEN_MISMATCH"})
        return {
            "server": {"bootId": self.boot},
            "snapshot": {"uptimeMs": self.uptime_ms},
            "auth": {"scopes": self.scopes},
            "policy": {"maxPayload": 100_000, "attachments": {"maxBytes": 50_000, "maxImageBytes": 1000}},
        }

    def _sessions_messages_subscribe(self, key, **params):
        key = f"agent:main:{key.removeprefix('agent:main:')}"
        if not params.get("includeApprovals"):
            return {"key": key}
        pending = [one for session, one in self.approvals.values() if session == key and one["status"] == "pending"]
        return {"key": key, "approvalReplay": {"approvals": pending, "updatedAtMs": 0}}

    def _chat_send(self, **params):
        session, key = self.sessions[params["sessionKey"]], params["idempotencyKey"]
        if key not in self.keys and session.runs:
            session.inputs.append({"runId": key, "state": "queued"})
        elif key not in self.keys:
            session.add("user", params["message"], {"idempotencyKey": f"{key}:user"})
            session.runs, session.status, self.latest = [key], "running", params["sessionKey"]
            self.started.append(params["message"])
        self.keys.add(key)
        return {"runId": key, "status": "started"}

    def _chat_history(self, limit, offset=0, **params):
        session = self.sessions[params["sessionKey"]]
        info = {"key": params["sessionKey"], "status": session.status, "hasActiveRun": bool(session.runs)}
        return {
            "messages": [_shown(row) for row in session.rows[::-1][offset : offset + limit][::-1]],
            "hasMore": offset + limit < len(session.rows),
            "nextOffset": offset + limit,
            "pendingInputs": {"items": session.inputs},
            "sessionInfo": info,
        } | ({"inFlightRun": {"runId": session.runs[-1], "text": ""}} if session.runs else {})

    def _chat_message_get(self, **params):
        rows = self.sessions[params["sessionKey"]].rows
        return {"message": next(row for row in rows if row["__openclaw"]["id"] == params["messageId"])}

    def _agent_wait(self, **params):
        return {"status": self.ended.get(params["runId"], "timeout")}

    def _approval_resolve(self, id, kind, decision):
        _, approval = self.approvals[id]
        if approval["status"] == "pending":
            approval["status"] = {"allow-once": "allowed", "deny": "denied"}[decision]
        return {"approval": approval}

    def _sessions_abort(self, key, **params):
        session = self.sessions[key]
        session.inputs = [one for one in session.inputs if one["runId"] != params.get("runId")]
        if params.get("runId") in session.runs:
            session.runs, session.status = [], "killed"
        return {"ok": True}


def _shown(row):
    if len(str(row["content"])) <= SHOWN_LENGTH:
        return row
    return row | {"content": "...(truncated)...", "__openclaw": row["__openclaw"] | {"truncated": True}}
