"""A stand-in for Weixin's iLink gateway and its file host. Given an old cursor, it serves again all that came after."""

import asyncio
import hashlib
import os
import time
from base64 import b64decode, b64encode
from collections import defaultdict
from contextlib import suppress
from urllib.parse import quote

from aiohttp import web
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from tests.fakes.file_host import FileHost
from tests.fakes.server import FakeServer

PERSON = "ada@im.wechat"
ITEM_TYPES = {"text": 1, "image": 2, "voice": 3, "file": 4, "video": 5}
MEDIA_TYPES = {"image": 1, "video": 2, "file": 3, "voice": 4}
SIZE_KEYS = {"image": "mid_size", "video": "video_size"}
FIRST_SENT_ID = 2**63  # as large as the real ones, which a float cannot hold


def words(text, **fields):
    return {"type": 1, "text_item": {"text": text}} | fields


class FakeWeixin(FakeServer):
    """While `refusals[person]` is set, a send gets it: an HTTP status, or a negative `ret` inside a 200.

    `faults[method]` is used up one a call: an HTTP status, a whole answer, or "lost" (applied, but never answered).
    With a `quota`, a send needs that person's newest context token, which is good for so many.
    `scans` are the answers to a login's polls, before it is confirmed.
    """

    def __init__(self):
        super().__init__()
        self.token, self.quota, self.public_url, self.gives_urls = "mock", None, self.url, False
        self.inbox, self.served = [], 0
        self.refusals, self.refused = {}, defaultdict(int)
        self.shown, self.shown_at = defaultdict(list), {}
        self.sent, self.files = defaultdict(list), defaultdict(list)  # whole messages; and (kind, name, bytes)
        self.calls, self.faults, self.retry_after = defaultdict(list), defaultdict(list), None
        self.context_tokens, self.used, self.typing = {}, defaultdict(int), set()
        self.host, self.blobs, self.slots = FileHost(), {}, {}
        self.scans, self.number_on_phone, self.base_url = [], None, None
        self._news = asyncio.Event()

    def config(self, url=None, allow_from='["*"]', extra="", token=None):
        table = f'[channels.shop]\nkind = "weixin"\nagent = "assistant"\napi_url = "{url or self.url}"\n'
        return table + f"bot_token = {token or repr(self.token)}\nallow_from = {allow_from}\n{extra}\n"

    def write(self, person, text="", message_id=None, items=None, **fields):
        message_id = message_id or len(self.inbox) + 1
        token = self.context_tokens[person] = f"to-{person}-{len(self.inbox)}"
        message = {"message_id": message_id, "message_type": 1, "from_user_id": person, "context_token": token}
        message |= {"create_time_ms": int(time.time() * 1000), "item_list": [words(text)] if items is None else items}
        self.push(message | fields)
        return message_id

    def push(self, event):
        self.inbox.append(event)
        self._loop.call_soon_threadsafe(self._news.set)

    def item(self, kind, data, **fields):
        """Store a file as a phone would. A picture's key is written as it is, and any other's as hex digits."""
        key, parameter = os.urandom(16), f"in{len(self.blobs)}+/="
        padding = 16 - len(data) % 16
        self.blobs[parameter] = _aes(key).encryptor().update(data + bytes([padding]) * padding)
        written = key if kind == "image" else key.hex().encode()
        media = {"encrypt_query_param": parameter, "aes_key": b64encode(written).decode()}
        if self.gives_urls:
            media["full_url"] = f"{self.public_url}/c2c/download?encrypted_query_param={quote(parameter, safe='')}"
        size = {"len": str(len(data))} if kind == "file" else {}
        return {"type": ITEM_TYPES[kind], f"{kind}_item": {"media": media} | size | fields}

    async def handle(self, request):
        method = request.path.rpartition("/")[2]
        is_call = request.method == "POST" and method != "upload"
        self.calls[method].append(body := await request.json() if is_call else dict(request.query))
        fault = self.faults[method].pop(0) if self.faults[method] else None
        if isinstance(fault, int):
            return web.Response(
                status=fault, headers={"Retry-After": str(self.retry_after)} if self.retry_after else {}
            )
        answer = fault if isinstance(fault, dict) else await self._answer(request, method, body)
        if fault == "lost":
            request.transport.abort()
        return web.json_response(answer) if isinstance(answer, dict) else answer

    async def _answer(self, request, method, body):
        if method in ("upload", "download") and "Authorization" in request.headers:
            return web.Response(status=400)
        match method:
            case "get_bot_qrcode":
                return {
                    "qrcode": (code := f"code{len(self.calls[method])}"),
                    "qrcode_img_content": f"{self.url}/{code}",
                }
            case "get_qrcode_status":
                return self._scan(body)
            case "upload":
                return self._upload(body, await request.read(), request.content_length)
            case "download":
                blob = self.blobs.get(body["encrypted_query_param"])
                return await self.host.serve(request, blob) if blob else web.Response(status=404)
        if not (request.headers.get("AuthorizationType") == "ilink_bot_token" and body.get("base_info")):
            return web.Response(status=400)
        if request.headers.get("Authorization") != f"Bearer {self.token}":
            return {"errcode": -14, "errmsg": "session timeout"}
        match method:
            case "getupdates":
                return await self._updates(request, int(body["get_updates_buf"] or 0))
            case "sendmessage":
                return self._send(body["msg"])
            case "getuploadurl":
                self.slots[slot := f"slot{len(self.slots)}+/="] = body
                query = f"encrypted_query_param={quote(slot, safe='')}&filekey={body['filekey']}"
                whole = {"upload_full_url": f"{self.public_url}/c2c/{body['to_user_id']}/upload?{query}"}
                return whole if self.gives_urls else {"upload_param": slot}
            case "getconfig":
                return {"ret": 0, "typing_ticket": "ticket"} if body.get("ilink_user_id") else {"ret": -2}
            case "sendtyping":
                (self.typing.add if body["status"] == 1 else self.typing.discard)(body["ilink_user_id"])
                return {"ret": 0}
            case "notifystart":
                return {"ret": 0}
        return web.Response(status=404)

    def _scan(self, query):
        if self.scans:
            return self.scans.pop(0)
        if query.get("verify_code") != self.number_on_phone:
            return {"status": "need_verifycode"}
        who = {"ilink_bot_id": "bot@im.bot", "ilink_user_id": PERSON}
        return {"status": "confirmed", "bot_token": self.token, "baseurl": self.base_url or self.public_url} | who

    async def _updates(self, request, cursor):
        token = self.token
        while len(self.inbox) <= cursor and request.transport and token == self.token:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), 0.05)
            self._news.clear()
        if token != self.token:
            return {"ret": -14}
        batch = self.inbox[cursor:]
        self.served = cursor + len(batch)
        return {"ret": 0, "msgs": batch, "get_updates_buf": str(self.served), "longpolling_timeout_ms": 35000}

    def _upload(self, query, blob, length):
        slot = self.slots[query["encrypted_query_param"]]
        if (query["filekey"], length) != (slot["filekey"], slot["filesize"]):
            return web.Response(status=400)
        data = _decrypt(blob, bytes.fromhex(slot["aeskey"]))
        if (len(data), hashlib.md5(data).hexdigest()) != (slot["rawsize"], slot["rawfilemd5"]):
            return web.Response(status=400)
        self.blobs[parameter := f"out-{query['encrypted_query_param']}"] = blob
        return web.Response(headers={"x-encrypted-param": parameter})

    def _send(self, message):
        person, [item], token = message["to_user_id"], message["item_list"], message.get("context_token")
        refusal = self.refusals.get(person)
        if self.quota and (token != self.context_tokens.get(person, "") or self.used[token] >= self.quota):
            refusal = -2
        if refusal:
            self.refused[person] += 1
            return {"ret": refusal} if refusal < 0 else web.Response(status=refusal)
        kind = next(name for name, number in ITEM_TYPES.items() if number == item["type"])
        content = item[f"{kind}_item"]
        if kind != "text":
            self.files[person].append((kind, content.get("file_name"), self._open(kind, content)))
        elif not 0 < len(content["text"]) <= 4000:
            return web.Response(status=400)
        self.used[token] += 1
        self.shown_at[person] = time.perf_counter()
        self.shown[person].append(content.get("text") or content.get("file_name") or f"[{kind}]")
        self.sent[person].append(message | {"message_id": FIRST_SENT_ID + sum(self.used.values())})
        return {"message_id": self.sent[person][-1]["message_id"]}

    def _open(self, kind, content):
        """As the reader's phone would."""
        parameter = content["media"]["encrypt_query_param"]
        data = _decrypt(self.blobs[parameter], bytes.fromhex(b64decode(content["media"]["aes_key"]).decode()))
        assert self.slots[parameter.removeprefix("out-")]["media_type"] == MEDIA_TYPES[kind]
        assert kind != "file" or content["len"] == str(len(data))
        assert kind not in SIZE_KEYS or content[SIZE_KEYS[kind]] == len(self.blobs[parameter])
        return data


def _aes(key):
    return Cipher(algorithms.AES(key), modes.ECB())


def _decrypt(blob, key):
    padded = _aes(key).decryptor().update(blob)
    return padded[: -padded[-1]]
