"""Run by Raven's interpreter: each real adapter and SDK, joined to the bridge, against scripted servers.

It reads a case from each line of its input, and prints what came of it. A case has:
  adapter; sends, which run at once, each with chat, text, file and extras;
  script, the answers to give in turn to requests that hold each key, after which they succeed;
  down, if nothing listens; hasty, to shorten the adapter's time limits; config, for the adapter;
  heard, the chats that write first; restart, to forget them again.
"""

import asyncio
import json
import logging
import os
import pkgutil
import socket
import sys
import time
import traceback
from contextlib import AsyncExitStack
from dataclasses import asdict
from types import SimpleNamespace

import httpx
from aiohttp import web
from loguru import logger

from raven_reliability.bridge.host import Place
from raven_reliability.bridge.internals.gateway import adapter_for

SLOW_SECONDS, HASTY_SECONDS = 0.6, 0.2
SUCCESS = {  # all that any platform's answer must hold
    "ok": True, "code": 0, "event_id": "$e", "content_uri": "mxc://here/file", "file_id": "F", "files": [{"id": "F"}],
    "accessToken": "t", "tenant_access_token": "t", "expire": 7200, "media_id": "m", "upload_param": "slot",
    "typing_ticket": "t", "data": {"file_key": "k", "image_key": "k"},
    "result": {"message_id": 1, "date": 1, "chat": {"id": 1, "type": "private"}},
}  # fmt: skip


class Platform:
    """An answer is [status, body, headers], "drop" or "slow". On a socket it is a frame, and in SMTP a line."""

    def __init__(self, case, stack):
        self.case, self.stack, self.script, self.requests, self.socket = case, stack, case.get("script", {}), [], None
        self.listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.port = self.listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"

    async def start(self):
        if self.case["adapter"] == "email":
            self.server = await asyncio.start_server(self.smtp, sock=self.listener)
        else:
            self.server = await asyncio.get_running_loop().create_server(web.Server(self.http), sock=self.listener)
        self.stack.callback(self.server.close)

    def next(self, request):
        self.requests.append(request)
        return next((answers.pop(0) for key, answers in self.script.items() if key in request and answers), None)

    async def http(self, request):
        if request.headers.get("Upgrade"):
            return await self.websocket(request)
        answer = self.next(f"{request.path} {request.query_string} {(await request.read()).decode(errors='replace')}")
        if answer == "drop":
            request.transport.close()
        if answer == "slow":
            await asyncio.sleep(SLOW_SECONDS)
        success = (
            SUCCESS | {"upload_url": f"{self.url}/upload/v1/x"} | ({"code": 200} if "claw" in request.path else {})
        )
        status, body, *headers = answer if isinstance(answer, list) else (200, success)
        headers = {"Content-Type": "application/json", "x-encrypted-param": "stored", **(headers[0] if headers else {})}
        return web.Response(status=status, body=json.dumps(body).encode(), headers=headers)

    async def websocket(self, request):
        self.socket = web.WebSocketResponse()
        await self.socket.prepare(request)
        async for message in self.socket:
            frame = message.json()
            if frame.get("type") != "auth":
                answer = None if frame.get("cmd") in ("aibot_subscribe", "ping") else self.next(message.data)
                if answer == "slow":
                    await asyncio.sleep(SLOW_SECONDS)
                if answer != "drop":
                    success = {"type": "sent", "errcode": 0, "headers": frame.get("headers")}
                    await self.socket.send_json(success | (answer if isinstance(answer, dict) else {}))
        return self.socket

    async def smtp(self, reader, writer):
        writer.write(b"220 here\r\n")
        usual = {"EHLO": "250-here\r\n250 AUTH PLAIN", "AUTH": "235 ok", "DATA": "354 go on", "QUIT": "221 bye"}
        ending = b"\r\n"
        for _ in range(20):
            try:
                said = (await reader.readuntil(ending)).decode()
            except asyncio.IncompleteReadError:
                break
            if (answer := self.next(said) or usual.get(said[:4].upper(), "250 ok")) == "drop":
                break
            ending = b"\r\n.\r\n" if answer.startswith("354") else b"\r\n"
            writer.write(f"{answer}\r\n".encode())
        writer.close()


class Bench:
    """Each method does what that adapter's `start` would, but points it at the platform, and may shorten its limits."""

    def __init__(self, case, platform, stack):
        self.name, self.platform, self.url, self.stack = case["adapter"], platform, platform.url, stack
        self.seconds, self.config = HASTY_SECONDS if case.get("hasty") else 30, case.get("config", {})

    def join(self, **config):
        spelled = {"dingtalk": "DingTalk", "qq": "QQ", "whatsapp": "WhatsApp"}.get(self.name, self.name.title())
        self.module = pkgutil.resolve_name(f"raven.channels.adapters.{self.name}.channel")
        settings = pkgutil.resolve_name(f"raven.config.schema:{spelled}Config")
        channel = getattr(self.module, f"{spelled}Channel")(settings(allow_from=["*"], **config | self.config))
        self.adapter, self.inbound = adapter_for(self.name)(channel), asyncio.Queue()
        channel.intake.set_submit(self.inbound.put)
        channel._running = True
        return channel

    async def client(self):
        return await self.stack.enter_async_context(httpx.AsyncClient(timeout=self.seconds, verify=False))

    async def run(self, channel):
        task = asyncio.create_task(channel.start())
        self.stack.callback(task.cancel)
        self.stack.push_async_callback(channel.stop)
        async with asyncio.timeout(30):
            while not self.adapter.is_connected():
                await asyncio.sleep(0.01)

    async def weixin(self):
        channel = self.join(base_url=self.url, cdn_base_url=self.url)
        channel._client, channel._token, channel._context_tokens = await self.client(), "t", {"1": "c", "2": "c"}

    async def telegram(self):
        from telegram import Bot
        from telegram.request import HTTPXRequest

        request = HTTPXRequest(4, read_timeout=self.seconds, httpx_kwargs={"verify": False})
        self.stack.push_async_callback(request.shutdown)
        bot = Bot("1:t", f"{self.url}/bot", request=request, get_updates_request=request)
        channel = self.join()
        channel._app, channel._bot_id = SimpleNamespace(bot=bot), 1

    async def slack(self):
        channel = self.join()
        channel._web_client = self.module.AsyncWebClient("t", base_url=f"{self.url}/", timeout=self.seconds)

    async def discord(self):
        channel = self.join(token="t")
        channel._http, self.module._API_BASE = await self.client(), self.url

    async def dingtalk(self):
        self.join()._api._http = await self.client()
        api = pkgutil.resolve_name("raven.channels.adapters.dingtalk.api")
        for name in ("_OAUTH", "_GROUP_SEND", "_OTO_SEND", "_UPLOAD"):
            setattr(api, name, self.url + httpx.URL(getattr(api, name)).path)

    async def feishu(self):
        channel = self.join()
        builder = self.module.lark.Client.builder().app_id(f"app{time.time_ns()}")  # tokens are cached by this
        channel._client = builder.app_secret("s").domain(self.url).build()

    async def qq(self):
        channel = self.join()
        channel._client = self.module._make_bot_class(channel)()
        http, route = channel._client.http, pkgutil.resolve_name("botpy.http:Route")
        route.SCHEME, route.DOMAIN = "http", f"127.0.0.1:{self.platform.port}"
        http.timeout, http._token = self.seconds, pkgutil.resolve_name("botpy.robot:Token")("a", "s")
        http._token.access_token, http._token.expires_in = "t", time.time() + 3600
        self.stack.push_async_callback(http.close)

    async def matrix(self):
        channel = self.join(e2ee_enabled=False)
        config = self.module.AsyncClientConfig(encryption_enabled=False, request_timeout=self.seconds)
        channel.client = self.module.AsyncClient(self.url, config=config)
        channel.client.user_id, channel.client.access_token = "@bot:here", "t"
        self.stack.push_async_callback(channel.client.close)

    async def mochat(self):
        self.join(base_url=self.url, claw_token="t")._api._http = await self.client()

    async def email(self):
        server = {"smtp_host": "127.0.0.1", "smtp_port": self.platform.port, "smtp_use_tls": False}
        self.join(consent_granted=True, smtp_username="bot@here", smtp_password="p", **server)

    async def wecom(self):
        channel, client = self.join(bot_id="b", secret="s"), pkgutil.resolve_name("wecom_aibot_sdk:WSClient")
        self.module.WSClient = lambda options: client(options | {"ws_url": self.url.replace("http", "ws")})
        await self.run(channel)
        channel._client._ws_manager._reply_ack_timeout = self.seconds

    async def whatsapp(self):
        await self.run(self.join(bridge_url=self.url.replace("http", "ws"), bridge_token="t"))

    async def hear(self, chat):
        """Returns the extras, as the service would store them."""
        channel = self.adapter.channel
        if self.name == "wecom":
            body = {
                "msgid": chat,
                "chatid": chat,
                "from": {"userid": "u"},
                "msgtype": "text",
                "text": {"content": "Hi"},
            }
            frame = {"cmd": "aibot_msg_callback", "headers": {"req_id": f"request-{chat}"}, "body": body}
            await self.platform.socket.send_json(frame)
        elif self.name == "qq":
            author = SimpleNamespace(member_openid="u")
            await channel._on_message(SimpleNamespace(id=chat, content="Hi", group_openid=chat, author=author), True)
        else:
            mail = f"From: {chat}\r\nSubject: Figures\r\nMessage-ID: <first@here>\r\n\r\nHi"
            await channel._process_item(self.module.parsing.parse_message(mail.encode(), 100))
        return json.loads(json.dumps((await asyncio.wait_for(self.inbound.get(), 30)).source.extras))


async def send(bench, one, extras):
    """As `Link` and `client.deliver` would."""
    if not bench.adapter.is_connected():
        return {"outcome": "blocked", "code": "not_connected"}
    place = Place(bench.name, one.get("chat", "1"), extras=extras)
    try:
        async with asyncio.timeout(one.get("seconds", 30)):
            outcome = await bench.adapter.send(place, one.get("text", ""), [one["file"]] if "file" in one else [])
    except TimeoutError:
        return {"outcome": "unknown", "code": "TimeoutError"}
    return asdict(outcome) if outcome else {"outcome": "sent", "code": None}


async def try_out(case):
    async with AsyncExitStack() as stack:
        platform = Platform(case, stack)
        await platform.start()
        bench, extras = Bench(case, platform, stack), {}
        await getattr(bench, bench.name)()
        for chat in case.get("heard", ()):
            extras = await bench.hear(chat)
        if case.get("restart"):
            await getattr(bench, bench.name)()
        if case.get("down"):
            platform.server.close()
            if platform.socket is not None:
                await platform.socket.close()
        outcomes = await asyncio.gather(*(send(bench, one, extras) for one in case["sends"]))
        return {"outcomes": outcomes, "requests": platform.requests}


def stay_on_loopback(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1"):
        raise OSError("Only loopback may be reached.")


if __name__ == "__main__":
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the SDKs print
    sys.addaudithook(stay_on_loopback)
    socket.getfqdn = lambda: "here.test"
    logger.remove()  # so that nothing can be learnt from a log
    logging.disable()
    with asyncio.Runner() as runner:
        for line in sys.stdin:
            try:
                result = runner.run(try_out(json.loads(line)))
            except Exception:
                result = {"crash": traceback.format_exc()}
            print(json.dumps(result), file=results, flush=True)
