"""A stand-in for Discord: its REST API with buckets, nonces, permissions and errors, its file host and its gateway."""

import json
import re
import time
from collections import defaultdict
from copy import deepcopy
from dataclasses import dataclass

from aiohttp import web

from tests.fakes.discord_world import (
    ATTACH,
    BOT,
    BOT_TOKEN,
    GUILD,
    HISTORY,
    PERSON,
    REACT,
    SEND,
    SEND_IN_THREADS,
    TEXT,
    THREAD,
    World,
    buttons_of,
    user,
)
from tests.fakes.file_host import FileHost

ROUTES = {
    "me": "GET /users/@me",
    "application": "GET (?:/oauth2)?/applications/@me",
    "gateway": "GET /gateway/bot",
    "guilds": "GET /users/@me/guilds",
    "direct": "POST /users/@me/channels",
    "channels": "GET /guilds/{}/channels",
    "threads": "GET /guilds/{}/threads/active",
    "roles": "GET /guilds/{}/roles",
    "channel": "GET /channels/{}",
    "history": "GET /channels/{}/messages",
    "post": "POST /channels/{}/messages",
    "message": "GET /channels/{}/messages/{}",
    "edit": "PATCH /channels/{}/messages/{}",
    "delete": "DELETE /channels/{}/messages/{}",
    "react": "PUT /channels/{}/messages/{}/reactions/{}/@me",
    "unreact": "DELETE /channels/{}/messages/{}/reactions/{}/@me",
    "callback": "POST /interactions/{}/{}/callback",
}
SHARED_BUCKETS = {"unreact": "react"}
STATUSES = {10003: 404, 10004: 404, 10008: 404, 10062: 404, 40005: 413, 40333: 403, 50001: 403, 50007: 403, 50013: 403}


class Refused(Exception):
    """With one of Discord's error codes."""


@dataclass
class Call:
    name: str
    method: str
    path: str
    query: dict
    body: object
    files: dict
    status: int = 0
    answer: object = None


def route_of(method, path):
    """The name of a call, and the ids in its path."""
    for name, route in ROUTES.items():
        if found := re.fullmatch(route.replace("{}", "([^/]+)"), f"{method} {path.removeprefix('/api/v10')}"):
            return name, found.groups()
    return None, ()


class FakeDiscord(World):
    """`faults[name]` meets the next calls of that route: None, an error code, 429, "global" (a 429 for all routes),
    "lost" (a 502), "landed" (then a 502) or a response. While `sends_fail_with` is a status, posts and edits get it.

    `limits[name]` is a bucket's calls and seconds. They are shorter than Discord's, so that tests need not wait.
    """

    def __init__(self):
        super().__init__()
        self.requests, self.pings, self.faults, self.host = [], [], defaultdict(list), FileHost()
        self.limits, self._windows = defaultdict(lambda: (5, 0.5), react=(1, 0.05)), {}
        self.nonces, self.sends_fail_with, self.largest_file = {}, None, 10 << 20
        self.guilds, self.sessions_left, self.interactions_url = [GUILD], 1000, None

    def config(self, url=None, *, placeholder=8, allow_from=(PERSON,), keys=""):
        return f"""
            [channels.shop]
            kind = "discord"
            agent = "assistant"
            bot_token = "{BOT_TOKEN}"
            api_url = "{url or self.url}/api/v10"
            allow_from = {json.dumps(allow_from)}
            placeholder_after_seconds = {placeholder}
            {keys}
        """

    def called(self, name):
        return [call for call in self.requests if call.name == name]

    async def handle(self, request):
        if request.path == "/gateway":
            return await self.gateway.serve(request)
        if request.path.startswith("/attachments/"):
            if request.query.get("ex") != "fresh" or "Authorization" in request.headers:
                return web.Response(status=404)
            return await self.host.serve(request, self.contents[request.path.split("/")[2]])
        name, ids = route_of(request.method, request.path)
        if name != "callback" and not re.match(r"DiscordBot \(.+\)", request.headers.get("User-Agent", "")):
            return web.Response(status=403, text="error code: 1010")
        if not name:
            return _answer(404, {"code": 0, "message": "404: Not Found"})
        call = Call(name, request.method, request.path, dict(request.query), *await _read(request))
        fault = self.faults[name].pop(0) if self.faults[name] else None
        if name != "callback" and request.headers.get("Authorization") != f"Bot {BOT_TOKEN}":
            fault = _answer(401, {"code": 0, "message": "401: Unauthorized"})
        if self.sends_fail_with and name in ("post", "edit"):
            fault = web.Response(status=self.sends_fail_with)
        response = fault if isinstance(fault, web.Response) else self._serve(call, ids, fault)
        call.status = response.status
        self.requests.append(call)
        return response

    def _serve(self, call, ids, fault):
        headers, wait = self._count(SHARED_BUCKETS.get(call.name, call.name), ids[:1])
        if wait := 33.5 if fault in (429, "global") else wait:
            limited = {"code": 0, "message": "Slow down", "retry_after": wait, "global": fault == "global"}
            return _answer(429, limited, headers | {"Retry-After": str(int(wait) + 1), "Via": "1.1 google"})
        try:
            if isinstance(fault, int):
                raise Refused(fault)
            if call.path.startswith("/api/v10/channels/") and ids[0] not in self.channels:
                raise Refused(10003)
            answer = None if fault == "lost" else getattr(self, f"_on_{call.name}")(call, *ids)
        except Refused as refusal:
            return _answer(STATUSES.get(refusal.args[0], 400), {"code": refusal.args[0], "message": "Refused"}, headers)
        if fault:
            return web.Response(status=502)
        call.answer = json.loads(json.dumps(answer))
        return web.Response(status=204, headers=headers) if answer is None else _answer(200, answer, headers)

    def _count(self, bucket, owner):
        """The headers that describe the bucket, and the seconds to wait if it was empty."""
        (limit, seconds), now = self.limits[bucket], time.monotonic()
        used, resets_at = self._windows.get((bucket, owner), (0, 0))
        used, resets_at = self._windows[bucket, owner] = (
            (used + 1, resets_at) if resets_at > now else (1, now + seconds)
        )
        left = round(resets_at - now + 0.001, 3)
        said = {"Bucket": bucket, "Limit": limit, "Remaining": max(limit - used, 0), "Reset-After": left}
        said["Reset"] = time.time() + left
        return {f"X-RateLimit-{key}": str(value) for key, value in said.items()}, left if used > limit else 0

    def _may(self, channel, permission):
        return "guild_id" not in self.channels[channel] or self.permissions & permission

    def _need(self, channel, *permissions):
        if not all(self._may(channel, permission) for permission in permissions):
            raise Refused(50013)

    def _find(self, channel, id):
        for message in self.messages[channel]:
            if message["id"] == id:
                return message
        raise Refused(10008)

    def _as_read(self, message):
        """No nonce shows in history, and each read signs the files' addresses anew."""
        public = {key: value for key, value in message.items() if key not in ("nonce", "our_reactions")}
        return json.loads(json.dumps(public).replace("?ex=expired", "?ex=fresh"))

    def _checked(self, said):
        """As Discord keeps it, with a number for each component."""
        said = deepcopy(said)
        buttons = buttons_of({"components": (rows := said.get("components") or [])})
        fits = _units(said.get("content") or "") <= 2000 and len(str(said.get("nonce", ""))) <= 25
        fits &= len(rows) <= 5 and all(0 < len(row["components"]) <= 5 for row in rows)
        if not (fits and all(0 < _units(one["label"]) <= 80 and len(one["custom_id"]) <= 100 for one in buttons)):
            raise Refused(50035)
        for number, component in enumerate([*rows, *buttons], 1):
            component["id"] = number
        return said

    def _note_pings(self, said, text):
        """Whatever is not ruled out pings, and an edit has to rule it out again."""
        allowed = said.get("allowed_mentions") or {"parse": ["users", "roles", "everyone"], "replied_user": True}
        forms = {"users": r"<@!?\d+>", "roles": r"<@&\d+>", "everyone": "@everyone|@here"}
        self.pings += [ping for kind in allowed.get("parse", ()) for ping in re.findall(forms[kind], text)]
        self.pings += ["reply"] if "message_reference" in said and allowed.get("replied_user") else []

    def _on_me(self, call):
        return user(BOT) | {"mfa_enabled": False, "locale": "en-US"}

    def _on_application(self, call):
        flags = self.gateway.allows_content << 19
        said = {"id": BOT, "name": "assistant", "description": "", "verify_key": "00", "owner": user(PERSON)}
        said |= {"flags": flags, "flags_new": str(flags), "interactions_endpoint_url": self.interactions_url}
        said |= {"bot_public": False, "bot_require_code_grant": False, "explicit_content_filter": 0}
        said |= {f"approximate_{what}_count": 1 for what in ("guild", "user_install", "user_authorization")}
        said |= {"redirect_uris": [], "eligible_oauth2_scopes": []}
        return said | dict.fromkeys(["icon", "type", "team", "role_connections_verification_url"])

    def _on_gateway(self, call):
        limit = {"total": 1000, "remaining": self.sessions_left, "reset_after": 3_600_000, "max_concurrency": 1}
        return {"url": self.gateway.url, "shards": 1, "session_start_limit": limit}

    def _on_guilds(self, call):
        guild = {"name": "Shop", "icon": None, "banner": None, "owner": False, "features": []}
        return [guild | {"id": id, "permissions": str(self.permissions)} for id in self.guilds]

    def _on_direct(self, call):
        return self.channels[self.direct(str(call.body["recipient_id"]))]

    def _on_channels(self, call, guild):
        return self.of_type(TEXT)

    def _on_threads(self, call, guild):
        return {"threads": self.of_type(THREAD), "members": [], "has_more": False}

    def _on_roles(self, call, guild):
        return self.roles()

    def _on_channel(self, call, channel):
        return self.channels[channel]

    def _on_history(self, call, channel):
        before, limit = int(call.query.get("before", 1 << 64)), int(call.query.get("limit", 50))
        found = [one for one in reversed(self.messages[channel]) if int(one["id"]) < before]
        return list(map(self._as_read, found[:limit])) if self._may(channel, HISTORY) else []

    def _on_message(self, call, channel, id):
        self._need(channel, HISTORY)
        return self._as_read(self._find(channel, id))

    def _on_post(self, call, channel):
        said, text = call.body, call.body.get("content") or ""
        self._need(channel, SEND_IN_THREADS if self.channels[channel]["type"] == THREAD else SEND)
        self._need(channel, *[ATTACH] * bool(call.files))
        said = self._checked(said)
        if not (text.strip() or call.files):
            raise Refused(50006)
        if any(len(data) > self.largest_file for _, data, _ in call.files.values()):
            raise Refused(40005)
        if not (said.get("enforce_nonce") and (post := self.nonces.get(said["nonce"]))):
            fields = {key: said[key] for key in ("nonce", "flags", "components") if said.get(key)}
            files, replied = [self.file(*file) for file in call.files.values()], self._replied(channel, said)
            post = self.nonces[said.get("nonce")] = self.write(channel, text, BOT, replied, attachments=files, **fields)
            self._note_pings(said, text)
        return self._as_read(post) | {"nonce": said.get("nonce")}

    def _replied(self, channel, said):
        if not (reference := said.get("message_reference")):
            return None
        if not self._may(channel, HISTORY):
            raise Refused(160002)
        found = [one for one in self.messages[channel] if one["id"] == str(reference["message_id"])]
        if not found and reference.get("fail_if_not_exists", True):
            raise Refused(50035)
        return self._as_read(found[0]) if found else None

    def _on_edit(self, call, channel, id):
        return self._change(self._find(channel, id), call.body)

    def _change(self, post, said):
        if post["author"]["id"] != BOT:
            raise Refused(50005)
        said = self._checked(said)
        text = said.get("content", post["content"])
        self._note_pings(said, text)
        self.edit(post, text, **{key: said[key] for key in ("components", "flags") if key in said})
        return self._as_read(post)

    def _on_delete(self, call, channel, id):
        self.delete(self._find(channel, id))

    def _on_react(self, call, channel, id, emoji):
        self._need(channel, REACT, HISTORY)
        self._find(channel, id)["our_reactions"] = [emoji]

    def _on_unreact(self, call, channel, id, emoji):
        self._find(channel, id).pop("our_reactions", None)

    def _on_callback(self, call, id, token):
        if (click := self.clicks.get(id, {})).get("token") != token:
            raise Refused(10062)
        if click["answer"]:
            raise Refused(40060)
        if call.body["type"] == 7:
            self._change(self._find(click["message"]["channel_id"], click["message"]["id"]), call.body["data"])
        click["answer"] = call.body["type"]
        return {"interaction": {"id": id, "type": 3}} if "with_response" in call.query else None


async def _read(request):
    """The JSON of a request, and the name, bytes and type of each of its files."""
    if request.content_type != "multipart/form-data":
        return json.loads(await request.read() or "null"), {}
    said, files = None, {}
    async for part in await request.multipart():
        if part.name == "payload_json":
            said = json.loads(await part.read())
        else:
            files[part.name] = part.filename, bytes(await part.read()), part.headers["Content-Type"]
    return said, files


def _answer(status, body, headers=None):
    return web.Response(status=status, body=json.dumps(body).encode(), content_type="application/json", headers=headers)


def _units(text):
    return len(text.encode("utf-16-le")) // 2
