"""A stand-in for Slack: the Web API with its limits and errors, signed events, and Socket Mode."""

import hashlib
import hmac
import html
import json
import time
from collections import defaultdict
from itertools import count
from urllib.parse import parse_qsl, quote, urlencode

from aiohttp import web

from tests.fakes.file_host import FileHost
from tests.fakes.server import FakeServer

BOT, PERSON, TEAM = "UBOT", "UPERSON", "T1"
BOT_TOKEN, APP_TOKEN, SIGNING_SECRET = "xoxb-test", "xapp-test", "signing-secret"
HISTORY = {"im:history", "channels:history", "groups:history", "mpim:history"}
NEEDS = {
    "chat": "chat:write",
    "reactions": "reactions:write",
    "conversations": "channels:history",
    "users": "users:read",
    "files": "files:write",
    "files.info": "files:read",
}
# Calls in seconds, with as much again allowed as a burst. Posts are counted for each channel.
LIMITS = {"chat.postMessage": (3, 3), "reactions.remove": (20, 60)} | dict.fromkeys(
    ["chat.update", "chat.delete", "reactions.add", "conversations.history", "conversations.replies"], (50, 60)
)


class Refused(Exception):
    pass


def arguments_of(body):
    return json.loads(body) if body.startswith(b"{") else dict(parse_qsl(body.decode()))


def callback(event):
    return {"type": "event_callback", "team_id": TEAM, "event_id": f"Ev{time.time_ns()}", "event": event}


def request_body(event):
    """What Slack posts to the hook, for an event or for a click."""
    is_click = event["type"] == "block_actions"
    return (urlencode({"payload": json.dumps(event)}) if is_click else json.dumps(callback(event))).encode()


def signed(body, secret=SIGNING_SECRET, age=0):
    timestamp = str(int(time.time() - age))
    digest = hmac.new(secret.encode(), f"v0:{timestamp}:".encode() + body, hashlib.sha256).hexdigest()
    return {"X-Slack-Request-Timestamp": timestamp, "X-Slack-Signature": f"v0={digest}"}


def login_page():
    return web.Response(text="<!DOCTYPE html><title>Sign in | Slack</title>", content_type="text/html")


def _buttons(message):
    return [one for block in message.get("blocks") or () if block["type"] == "actions" for one in block["elements"]]


class FakeSlack(FakeServer):
    """`faults[method]` meets its next calls: None, an error code, 429, "lost" (a 503) or "landed" (then a 503).

    While `sends_fail_with` is an HTTP status, every post and edit gets it, and all else works.
    `store`, `edit`, `delete` and `click` return what Slack would tell of it. Deliver that by `push` or `request_body`.
    """

    def __init__(self):
        super().__init__()
        self.messages, self.faults, self._times = defaultdict(list), defaultdict(list), defaultdict(list)
        self.scopes = {"chat:write", "reactions:write", "app_mentions:read", "users:read", *HISTORY}
        self.scopes |= {"files:read", "files:write"}
        self.files, self.contents, self.files_url = {}, {}, self.url
        self.host = FileHost()
        self.names = {PERSON: "Ada", BOT: "assistant"}
        self.requests, self.sockets, self.acks = [], [], []
        self.keeps_metadata, self.page_size, self._last, self._envelopes = True, 200, 0, count()
        self.sends_fail_with, self.socket_url, self.answers_pings = None, f"ws://127.0.0.1:{self.port}/socket", True

    def config(self, url=None, *, socket=False, placeholder=8, allow_from=(PERSON,), keys=""):
        secret = f'app_token = "{APP_TOKEN}"' if socket else f'signing_secret = "{SIGNING_SECRET}"'
        return f"""
            [channels.shop]
            kind = "slack"
            agent = "assistant"
            bot_token = "{BOT_TOKEN}"
            {secret}
            api_url = "{url or self.url}/api/"
            allow_from = {json.dumps(allow_from)}
            placeholder_after_seconds = {placeholder}
            {keys}
        """

    def store(self, channel, text, **fields):
        """Put a message in the history, and return its event."""
        self.messages[channel].append({"type": "message", "user": PERSON, "text": text, "ts": self._now()} | fields)
        return self._event(channel, **self.messages[channel][-1])

    def file(self, name, data, type="application/octet-stream"):
        """Keep a file, and return what a message's `files` say of it. `data` is only a size until it is uploaded."""
        file_id, is_whole = f"F{len(self.files):04}", isinstance(data, bytes)
        url = f"{self.files_url}/files-pri/{TEAM}-{file_id}/{quote(name)}"
        described = {"name": name, "mimetype": type, "size": len(data) if is_whole else data, "url_private": url}
        self.files[file_id] = {"id": file_id, **described}
        self.contents[file_id] = data if is_whole else None
        return self.files[file_id]

    def shown_files(self, channel):
        """The name, bytes and comment of each of the bot's files."""
        ours = [one for one in self.messages[channel] if one.get("user") == BOT]
        return [(file["name"], self.contents[file["id"]], one["text"]) for one in ours for file in one.get("files", ())]

    def edit(self, channel, ts, text=None, **fields):
        """A person's edit or, with no `text`, a change that Slack makes by itself, such as adding a preview."""
        before = dict(message := self._message(channel, ts))
        message.update(fields if text is None else {"text": text, "edited": {"user": message["user"]}} | fields)
        return self._event(channel, subtype="message_changed", message=dict(message), previous_message=before)

    def delete(self, channel, ts):
        """A message that has replies leaves a stub, under which its thread goes on."""
        if any(one.get("thread_ts") == ts for one in self.messages[channel]):
            stub = {"subtype": "tombstone", "user": "USLACKBOT", "text": "This message was deleted."}
            before = dict(message := self._message(channel, ts))
            message.update(stub)
            return self._event(channel, subtype="message_changed", message=dict(message), previous_message=before)
        self.messages[channel].remove(message := self._message(channel, ts))
        return self._event(channel, subtype="message_deleted", deleted_ts=ts, previous_message=message)

    def click(self, channel, label, user=PERSON):
        """Click the newest button that has this label."""
        shown = [(message, button) for message in self.messages[channel] for button in _buttons(message)]
        message, button = [pair for pair in shown if pair[1]["text"]["text"] == label][-1]
        return {
            "type": "block_actions",
            "team": {"id": TEAM},
            "user": {"id": user, "name": user.lower()},
            "channel": {"id": channel},
            "message": dict(message),
            "actions": [button | {"action_ts": self._now()}],
        }

    def push(self, event):
        """Send an event or a click on the socket, and return the id of its envelope."""
        type, payload = ("interactive", event) if event["type"] == "block_actions" else ("events_api", callback(event))
        envelope = {"type": type, "envelope_id": f"e{next(self._envelopes)}", "payload": payload}
        self.call(self._push(envelope))
        return envelope["envelope_id"]

    async def _push(self, envelope):
        """On the server's thread, since a client can be connected a moment before its socket is listed."""
        await self.sockets[-1].send_json(envelope)

    def _now(self):
        self._last = max(self._last + 1, time.time_ns() // 1000)
        return f"{self._last // 10**6}.{self._last % 10**6:06}"

    def _event(self, channel, **fields):
        where = {"channel": channel, "channel_type": "im" if channel[0] == "D" else "channel"}
        return {"type": "message", "ts": self._now()} | fields | where

    def shown(self, channel):
        return [message["text"] for message in self.messages[channel] if message.get("user") == BOT]

    def buttons(self, channel, ts=None):
        """The labels of the buttons that a person sees now, on one message or on all."""
        messages = [self._message(channel, ts)] if ts else self.messages[channel]
        return [button["text"]["text"] for message in messages for button in _buttons(message)]

    def reactions(self, channel):
        return sum(len(message.get("reactions", ())) for message in self.messages[channel])

    def called(self, method):
        return [arguments for name, arguments in self.requests if name == method]

    async def handle(self, request):
        if request.path == "/socket":
            return await self._socket(request)
        if request.path.startswith(("/files-pri/", "/upload/")):
            return await self._file_host(request)
        method, arguments = request.path.removeprefix("/api/"), arguments_of(await request.read())
        self.requests.append((method, arguments))
        if self.sends_fail_with and method in ("chat.postMessage", "chat.update"):
            return web.Response(status=self.sends_fail_with)
        fault = self.faults[method].pop(0) if self.faults[method] else None
        if fault == 429 or self._too_fast(method, arguments):
            wait = {"Retry-After": "33" if fault else "1"}
            return web.json_response({"ok": False, "error": "ratelimited"}, status=429, headers=wait)
        try:
            if request.headers.get("Authorization") != f"Bearer {APP_TOKEN if 'apps' in method else BOT_TOKEN}":
                raise Refused("invalid_auth")
            if NEEDS.get(method, NEEDS.get(method.split(".")[0])) not in {None, *self.scopes}:
                raise Refused("missing_scope")
            if fault not in (None, "landed"):
                raise Refused(fault)
            answer = {"ok": True} | (getattr(self, "_" + method.replace(".", "_").lower())(**arguments) or {})
        except Refused as refusal:
            answer = {"ok": False, "error": str(refusal)}
        if fault in ("lost", "landed"):
            return web.Response(status=503)
        return web.json_response(answer, headers={"X-OAuth-Scopes": ",".join(self.scopes)})

    async def _file_host(self, request):
        file = self.files[request.path.split("/")[2].rpartition("-")[2]]
        if request.method == "GET":
            if request.headers.get("Authorization") != f"Bearer {BOT_TOKEN}" or "files:read" not in self.scopes:
                return login_page()
            return await self.host.serve(request, self.contents[file["id"]], file["mimetype"])
        data = await request.read()
        if fault := self.faults["upload"] and self.faults["upload"].pop(0):
            return web.Response(status=fault)
        if not request.content_length == len(data) == file["size"]:
            return web.Response(status=400)
        self.contents[file["id"]] = data
        return web.Response(text=f"OK - {len(data)}")

    def _files_getuploadurlexternal(self, filename, length):
        if not int(length):
            raise Refused("invalid_arguments")
        file = self.file(filename, int(length))
        return {"file_id": file["id"], "upload_url": f"{self.files_url}/upload/{file['id']}"}

    def _files_completeuploadexternal(self, files, channel_id, thread_ts=None, initial_comment=""):
        """It works once for each id."""
        file = self.files[files[0]["id"]]
        if "shares" in file or self.contents[file["id"]] is None:
            raise Refused("file_not_found")
        thread = {"thread_ts": thread_ts} if any(one["ts"] == thread_ts for one in self.messages[channel_id]) else {}
        message = self.store(channel_id, initial_comment, user=BOT, files=[dict(file)], **thread)
        file["shares"] = {
            "public" if channel_id[0] == "C" else "private": {channel_id: [{"ts": message["ts"]} | thread]}
        }
        return {"files": files}

    def _files_info(self, file):
        if file not in self.files:
            raise Refused("file_not_found")
        return {"file": self.files[file]}

    def _too_fast(self, method, arguments):
        calls, seconds = LIMITS.get(method, (1000, 1))
        times = self._times[method, arguments.get("channel") if method == "chat.postMessage" else None]
        times[:] = [at for at in times if at > time.monotonic() - seconds]
        return len(times) >= 2 * calls or times.append(time.monotonic())

    async def _socket(self, request):
        socket = web.WebSocketResponse(autoping=self.answers_pings)
        await socket.prepare(request)
        await socket.send_json({"type": "hello"})
        self.sockets.append(socket)
        async for frame in socket:
            self.acks += [frame.json()["envelope_id"]] if frame.type == web.WSMsgType.TEXT else []
        return socket

    def _message(self, channel, ts, error="message_not_found"):
        if channel not in self.messages:
            raise Refused("channel_not_found")
        for message in self.messages[channel]:
            if message["ts"] == ts:
                return message
        raise Refused(error)

    def _auth_test(self):
        return {"user_id": BOT, "bot_id": "B1", "team_id": TEAM}

    def _users_info(self, user):
        if user not in self.names:
            raise Refused("user_not_found")
        return {"user": {"id": user, "name": user.lower(), "profile": {"display_name": self.names[user]}}}

    def _apps_connections_open(self):
        return {"url": self.socket_url}

    def _chat_postmessage(self, channel, text, thread_ts=None, metadata=None, blocks=(), **_):
        self._check(text, blocks)
        fields = {"metadata": metadata} if metadata and self.keeps_metadata else {}
        fields |= {"blocks": blocks} if blocks else {}
        if any(one["ts"] == thread_ts for one in self.messages[channel]):  # or else it lands at the top level
            fields["thread_ts"] = thread_ts
        message = self.store(channel, text, user=BOT, bot_id="B1", **fields)
        return {"channel": channel, "ts": message["ts"], "message": message}

    def _chat_getpermalink(self, channel, message_ts):
        return {"permalink": f"{self.url}/archives/{channel}/p{self._message(channel, message_ts)['ts']}"}

    def _chat_update(self, channel, ts, text, parse="client", blocks=None):
        self._check(text, blocks or ())
        if parse != "none":  # it is taken as a person typed it, so links and escapes show as their source
            text = html.escape(text, quote=False)
        if (message := self._message(channel, ts))["user"] != BOT:
            raise Refused("cant_update_message")
        message.update(text=text, edited={"user": BOT})
        if blocks is not None:  # or else it keeps those that it had
            message["blocks"] = blocks

    def _check(self, text, blocks):
        sections = [block["text"]["text"] for block in blocks if block["type"] == "section"]
        labels = [button["text"]["text"] for button in _buttons({"blocks": blocks})]
        if not all(0 < len(one) <= 3000 for one in sections) or not all(0 < len(one) <= 75 for one in labels):
            raise Refused("invalid_blocks")
        if not text or len(text.encode()) > 4000:
            raise Refused("msg_too_long" if text else "no_text")

    def _chat_delete(self, channel, ts):
        self.delete(channel, ts)

    def _reactions_add(self, channel, timestamp, name):
        if name in (reactions := self._message(channel, timestamp).setdefault("reactions", [])):
            raise Refused("already_reacted")
        reactions.append(name)

    def _reactions_remove(self, channel, timestamp, name):
        if name not in (reactions := self._message(channel, timestamp).get("reactions", [])):
            raise Refused("no_reaction")
        reactions.remove(name)

    def _conversations_history(self, channel, **paging):
        messages = self.messages[channel]
        top = [one | self._thread_of(one, messages) for one in reversed(messages) if "thread_ts" not in one]
        return self._page(top, **paging)

    def _thread_of(self, parent, messages):
        replies = sum(one.get("thread_ts") == parent["ts"] for one in messages)
        return {"thread_ts": parent["ts"], "reply_count": replies} if replies else {}

    def _conversations_replies(self, channel, ts, **paging):
        parent = self._message(channel, ts, "thread_not_found")
        return self._page([parent, *(one for one in self.messages[channel] if one.get("thread_ts") == ts)], **paging)

    def _page(self, messages, oldest=0, limit=100, cursor=0, include_all_metadata=None):
        messages = [one for one in messages if float(one["ts"]) > float(oldest)]
        if not include_all_metadata:
            messages = [one | {"metadata": None} for one in messages]
        end = int(cursor) + min(int(limit), self.page_size)
        paging = {"has_more": True, "response_metadata": {"next_cursor": str(end)}} if end < len(messages) else {}
        return {"messages": messages[int(cursor) : end]} | paging
