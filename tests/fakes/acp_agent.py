"""A program that speaks the Agent Client Protocol, with the habits of one real agent: `acp_agent.py MANNER`.

A message scripts it, one step to a line; see the `do_` methods. Any other line is answered with the session's messages
so far. It keeps its sessions, and a log of `events`, in the current folder.

| Manner | Habits |
|---|---|
| hermes | Replays on resume too, and answers {} for an unknown session. A cancel fails the prompt and leaves the session busy. `/steer` is acknowledged in the stream, and dropped unless a tool follows. Gives up on a request in silence |
| raven | Resumes, closes, steers and asks. A failure ends as `end_turn`. A reminder is stored, and reaches only an open session |
| openclaw | Loads any id, but a new process resumes none. A second prompt cancels the first. If it dies in a prompt, that session hangs for good |
| late | Can only load, and replays after it has answered |
| bare | Has no capability, and ignores a cancel |
"""  # noqa: E501

import asyncio
import json
import os
import subprocess
import sys
import uuid
from itertools import count
from pathlib import Path

MANNER = sys.argv[1]
CAN = {
    "hermes": {"loadSession": True, "sessionCapabilities": {"resume": {}}, "promptCapabilities": {"image": True}},
    "raven": {
        "loadSession": True,
        "sessionCapabilities": {"resume": {}, "close": {}},
        "promptCapabilities": {"image": True},
        "_meta": {"raven.steer": True},
    },
    "openclaw": {"loadSession": True, "sessionCapabilities": {"resume": {}}},
    "late": {"loadSession": True},
    "bare": {},
}[MANNER]
# The lasting grant comes first, and no id says what it means.
KINDS = ["allow_always", "reject_always", "allow_once", "reject_once"]
sessions, calls, numbers, tasks = {}, {}, count(), set()


class Refusal(Exception):
    pass


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def note(event):
    with open("events", "a") as events:
        events.write(f"{event}\n")


def soon(coroutine):
    tasks.add(task := asyncio.create_task(coroutine))
    return task


async def gate(name):
    while not Path(name).exists():
        await asyncio.sleep(0.02)


class Session:
    def __init__(self, id, cwd):
        self.id, self.cwd, self.path = id, Path(cwd), Path(f"{id}.session")
        self.stored = json.loads(self.path.read_text()) if self.path.exists() else {"history": []}
        self.turn, self.is_stuck, self.steers, self.blocks = None, False, [], []
        self.store()
        sessions[id] = self

    def store(self, **changes):
        self.stored |= changes
        self.path.write_text(json.dumps(self.stored))

    def update(self, kind, **fields):
        send(method="session/update", params={"sessionId": self.id, "update": {"sessionUpdate": kind, **fields}})

    def say(self, text):
        self.update("agent_message_chunk", content={"type": "text", "text": text})

    async def replay(self, pause=0):
        for text in self.stored["history"]:
            await asyncio.sleep(pause)
            self.update("user_message_chunk", content={"type": "text", "text": text})
            self.say(f"replayed {text}")

    async def call(self, method, **params):
        calls[number := next(numbers)] = asyncio.Future()
        send(id=number, method=method, params={"sessionId": self.id, **params})
        return await asyncio.shield(calls[number])

    async def prompt(self, blocks):
        text = blocks[0]["text"]
        if MANNER == "hermes" and text.startswith("/steer ") and self.turn:
            self.steers.append(text.removeprefix("/steer "))
            self.say(f"⏩ Steer queued for the active turn: {self.steers[-1]}")
            return note("steered") or "end_turn"
        if MANNER == "hermes" and (self.turn or self.is_stuck):
            return self.say("Queued for the next turn. (1 queued)") or "end_turn"
        if self.turn and MANNER != "openclaw":
            raise Refusal(-32600)
        if self.turn:
            self.turn.cancel()
        elif MANNER == "openclaw" and self.stored.get("running"):
            await asyncio.Future()
        self.blocks, self.turn = blocks, soon(self.follow(text.removeprefix("/steer ")))
        self.store(history=[*self.stored["history"], text], running=True)
        try:
            return await self.turn
        except asyncio.CancelledError:
            note("cancelled")
            self.is_stuck = True
            if MANNER == "hermes":
                raise Refusal(-32603) from None
            return "cancelled"
        finally:
            self.turn, left, self.steers = None, self.steers, []
            self.store(running=False)
            if MANNER == "raven" and left:
                asyncio.get_running_loop().call_later(0.05, self.say, f"Also: {left[0]}")

    async def follow(self, script):
        for line in script.splitlines():
            step, _, rest = line.partition(" ")
            if hasattr(self, f"do_{step}"):
                if reason := await getattr(self, f"do_{step}")(rest):
                    return reason
            elif not line.startswith("["):
                self.say(" / ".join(text.splitlines()[-1] for text in self.stored["history"]))
        return "end_turn"

    async def do_say(self, text):
        self.update("agent_thought_chunk", content={"type": "text", "text": "a private thought"})
        for character in text:
            self.say(character)

    async def do_wait(self, name):
        note(f"waiting {name}")
        await gate(name)

    async def do_linger(self, name):
        """Raven's prompt can stay open with no turn running, as while a subagent works."""
        self.turn = None
        await self.do_wait(name)

    async def do_tool(self, name):
        """It lasts until a file of that name exists. Steers are read after it."""
        self.update("tool_call", toolCallId=name, title=f"Running {name}", status="in_progress")
        await self.do_wait(name)
        note(f"ran {name}")
        self.update("tool_call_update", toolCallId=name, status="completed")
        while self.steers:
            self.say(f"Read {self.steers.pop(0)}. ")

    async def do_permit(self, command, kinds=KINDS):
        self.update("tool_call", toolCallId=command, title="Shell", rawInput={"command": command})
        options = [{"optionId": f"o{KINDS.index(kind)}", "name": "Go", "kind": kind} for kind in kinds]
        result = await self.call("session/request_permission", toolCall={"toolCallId": command}, options=options)
        chosen = result["outcome"].get("optionId")
        note(f"{KINDS[int(chosen[1])] if chosen else 'withdrawn'} {command}")
        self.update("tool_call_update", toolCallId=command, status="completed")

    async def do_forever(self, command):
        await self.do_permit(command, ["allow_always", "reject_once"])

    async def do_impatient(self, command):
        """It gives up on the request once the file `bored` exists."""
        asking = soon(self.do_permit(command))
        await self.do_wait("bored")
        asking.cancel()
        if MANNER != "hermes":
            self.update("tool_call_update", toolCallId=command, status="failed")
        note("gave up")

    async def do_ask(self, words):
        field = {"type": "string"} | ({"enum": words.split()} if words else {})
        schema = {"type": "object", "properties": {"answer": field}}
        result = await self.call("elicitation/create", message="Which?", mode="form", requestedSchema=schema)
        self.say(f"Got {result.get('content', {}).get('answer')}.")

    async def do_remind(self, name):
        self.update("tool_call", toolCallId=name, title="cron", status="completed")
        self.store(reminder=name)

    async def do_afterwards(self, name):
        async def ask_between_prompts():
            await gate(name)
            await self.do_permit(name)

        soon(ask_between_prompts())

    async def do_blocks(self, _):
        self.say(" ".join(block["type"] for block in self.blocks))
        for block in self.blocks[1:]:
            self.update("agent_message_chunk", content=block)

    async def do_link(self, path):
        link = {"type": "resource_link", "uri": (self.cwd / path).as_uri(), "name": "x"}
        self.update("agent_message_chunk", content=link)

    async def do_end(self, reason):
        return reason

    async def do_fail(self, _):
        if MANNER != "raven":
            raise Refusal(-32603)
        self.say("The turn failed. (code -32099)")

    async def do_die(self, _):
        note(f"child {subprocess.Popen(['sleep', '300']).pid}")  # it holds our output open
        os._exit(1)


async def serve(method, params):
    if method == "initialize":
        name = {"hermes": "hermes-agent", "openclaw": "openclaw-acp"}.get(MANNER, MANNER)
        return {"protocolVersion": 1, "agentInfo": {"name": name, "version": "0"}, "agentCapabilities": CAN}
    if method in ("session/new", "session/load", "session/resume"):
        return await open_session(method.removeprefix("session/"), params.get("sessionId"), params["cwd"])
    if not (session := sessions.get(params["sessionId"])):
        return {"stopReason": "refusal"}
    match method:
        case "session/prompt":
            return {"stopReason": await session.prompt(params["prompt"])}
        case "session/cancel" if MANNER != "bare":
            return session.turn and session.turn.cancel()
        case "session/close" if MANNER == "raven":
            note("close")
            return sessions.pop(session.id) and {}
        case "_raven/session/steer" if MANNER == "raven":
            session.steers += [params["text"]] if session.turn else []
            return note("steered") or {"status": "injected" if session.turn else "no_turn"}
    raise Refusal(-32601)


async def open_session(how, id, cwd):
    note(how)
    if not os.path.isabs(cwd):
        raise Refusal(-32602)
    if how == "new":
        return {"sessionId": Session(uuid.uuid4().hex, cwd).id}
    if (MANNER, how) == ("openclaw", "resume"):
        raise Refusal(-32603)
    if not Path(f"{id}.session").exists() and MANNER != "openclaw":
        if MANNER != "hermes":
            raise Refusal(-32002)
        return {} if how == "load" else {"modes": Session(uuid.uuid4().hex, cwd).id}
    replay = Session(id, cwd).replay
    if MANNER == "late":
        soon(replay(pause=0.01))
    elif how == "load" or MANNER == "hermes":
        await replay()
    return {"modes": None} if MANNER == "hermes" else {}


async def respond(message):
    try:
        response = {"result": await serve(message["method"], message["params"])}
    except Refusal as refusal:
        response = {"error": {"code": refusal.args[0], "message": "a private error"}}
    if "id" in message:
        send(id=message["id"], **response)


async def keep_reminding():
    while not await asyncio.sleep(0.05):
        for session in sessions.values():
            if (name := session.stored.get("reminder")) and Path(name).exists():
                session.store(reminder=None)
                await session.do_say(f"Time for {name}.")


async def main():
    note(f"started {os.getpid()}")
    print("A banner that is not JSON", flush=True)
    reader = asyncio.StreamReader(limit=2**26)
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    soon(keep_reminding())
    async for line in reader:
        if "method" in (message := json.loads(line)):
            soon(respond(message))
        elif message["id"] in calls:
            calls[message["id"]].set_result(message.get("result"))
    os._exit(0)


asyncio.run(main())
