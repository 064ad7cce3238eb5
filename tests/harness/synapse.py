"""A real Synapse on loopback, and people who use it."""

import atexit
import hashlib
import hmac
import json
import secrets
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import ProxyHandler, Request, build_opener

from tests.harness.waiting import free_port, until

SHARED_SECRET = "for-tests"
LARGEST_UPLOAD = 2 * 2**20
PLENTY = {"per_second": 1000, "burst_count": 1000}


class Synapse:
    def __init__(self, python):
        self.folder, port = Path(tempfile.mkdtemp(prefix="synapse-")), free_port()
        self.url = f"http://127.0.0.1:{port}"
        listener = {"port": port, "bind_addresses": ["127.0.0.1"], "type": "http", "resources": [{"names": ["client"]}]}
        config = {
            "server_name": "localhost",
            "report_stats": False,
            "listeners": [listener],
            "database": {"name": "sqlite3", "args": {"database": ":memory:"}},
            "signing_key": f"ed25519 a_test {secrets.token_hex(22)[:43]}",
            "macaroon_secret_key": SHARED_SECRET,
            "registration_shared_secret": SHARED_SECRET,
            "trusted_key_servers": [],
            "federation_domain_whitelist": [],
            "bcrypt_rounds": 4,
            "presence": {"enabled": False},
            "max_upload_size": LARGEST_UPLOAD,
            "rc_message": PLENTY,
            "rc_room_creation": PLENTY,
            "rc_login": {"address": PLENTY, "account": PLENTY},
            "rc_joins": {"local": PLENTY},
            "rc_joins_per_room": PLENTY,
            "rc_invites": {"per_room": PLENTY, "per_user": PLENTY, "per_issuer": PLENTY},
        }
        (self.folder / "homeserver.yaml").write_text(json.dumps(config))
        with (self.folder / "log").open("w") as log:
            command = [python, "-m", "synapse.app.homeserver", "-c", "homeserver.yaml"]
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        atexit.register(self.stop)
        until(self._answers, 180, "Synapse to start")

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with suppress(OSError):
            return self.call("GET", "/_matrix/client/versions")

    def stop(self):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder)

    def call(self, method, path, body=None, token=None):
        return json.loads(self.request(method, path, None if body is None else json.dumps(body).encode(), token))

    def request(self, method, path, data, token):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        request = Request(self.url + path, data, headers, method=method)
        try:
            with build_opener(ProxyHandler({})).open(request, timeout=60) as response:
                return response.read()
        except HTTPError as error:
            raise OSError(f"{method} {path}: {error.code} {error.read()}") from None

    def register(self, role, admin=False):
        name, path = f"{role}-{secrets.token_hex(4)}", "/_synapse/admin/v1/register"
        nonce = self.call("GET", path)["nonce"]
        signed = "\0".join([nonce, name, "password", "admin" if admin else "notadmin"])
        mac = hmac.new(SHARED_SECRET.encode(), signed.encode(), hashlib.sha1).hexdigest()
        body = {"nonce": nonce, "username": name, "password": "password", "admin": admin, "mac": mac}
        return User(self, self.call("POST", path, body))


class User:
    def __init__(self, server, login):
        self.server, self.id, self.token = server, login["user_id"], login["access_token"]

    def call(self, method, *path, body=None, query=""):
        steps = "/".join(quote(step, safe="") for step in path)
        return self.server.call(method, f"/_matrix/client/v3/{steps}{query}", body, self.token)

    def on_a_new_device(self):
        body = {"type": "m.login.password", "identifier": {"type": "m.id.user", "user": self.id}}
        return User(self.server, self.call("POST", "login", body=body | {"password": "password"}))

    def invite(self, *guests, **options):
        return self.call("POST", "createRoom", body={"invite": [guest.id for guest in guests], **options})["room_id"]

    def room_with(self, *guests, **options):
        room = self.invite(*guests, **options)
        for guest in guests:
            guest.call("POST", "rooms", room, "join", body={})
        return room

    def rooms(self):
        return self.call("GET", "joined_rooms")["joined_rooms"]

    def upgrade(self, room):
        return self.call("POST", "rooms", room, "upgrade", body={"new_version": "12"})["replacement_room"]

    def set_state(self, room, type, content):
        self.call("PUT", "rooms", room, "state", type, "", body=content)

    def send(self, room, content, type="m.room.message"):
        return self.call("PUT", "rooms", room, "send", type, secrets.token_hex(8), body=content)["event_id"]

    def say(self, room, text, extra=None):
        return self.send(room, {"msgtype": "m.text", "body": text, **(extra or {})})

    def upload(self, data):
        return json.loads(self.server.request("POST", "/_matrix/media/v3/upload", data, self.token))["content_uri"]

    def share(self, room, name, data, type="image/png", extra=None):
        file = {"msgtype": "m.file", "url": self.upload(data), "filename": name, "info": {"mimetype": type}}
        return self.say(room, name, file | (extra or {}))

    def files(self, room, sender):
        """The name, bytes and caption of each."""
        found = []
        for file in (event["content"] for event in self.events(room, sender) if "url" in event["content"]):
            path = f"/_matrix/client/v1/media/download/{file['url'].removeprefix('mxc://')}"
            caption = file["body"].removesuffix(file["filename"]).strip()
            found.append((file["filename"], self.server.request("GET", path, None, self.token), caption))
        return found

    def edit(self, room, event_id, text):
        relation = {"rel_type": "m.replace", "event_id": event_id}
        new = {"msgtype": "m.text", "body": text}
        return self.say(room, f"* {text}", {"m.new_content": new, "m.relates_to": relation})

    def call_me(self, name):
        self.call("PUT", "profile", self.id, "displayname", body={"displayname": name})
        return self

    def notifications(self, room):
        """Synapse's own count of what is unread in a room and its threads, and of the highlights among that."""
        only = quote(json.dumps({"room": {"rooms": [room], "timeline": {"limit": 1}}, "_": secrets.token_hex(4)}))
        counts = self.call("GET", "sync", query=f"?filter={only}")["rooms"]["join"][room]["unread_notifications"]
        return counts["notification_count"], counts["highlight_count"]

    def redact(self, room, event_id):
        self.call("PUT", "rooms", room, "redact", event_id, secrets.token_hex(8), body={})

    def events(self, room, sender, type="m.room.message"):
        """Those that are not redacted, the oldest first."""
        events = self.call("GET", "rooms", room, "messages", query="?dir=b&limit=1000")["chunk"][::-1]
        return [one for one in events if (one["sender"], one["type"]) == (sender.id, type) and one["content"]]

    def sees(self, room, sender):
        """Each message's text as a client shows it, with edits applied."""
        shown = {}
        for event in self.events(room, sender):
            content = event["content"]
            if "m.new_content" not in content:
                shown[event["event_id"]] = content["body"]
            elif (original := content["m.relates_to"]["event_id"]) in shown:
                shown[original] = content["m.new_content"]["body"]
        return list(shown.values())


def in_thread(root, reply_to=None):
    """What `say` needs for a message in a thread, as clients write it."""
    reply = {"is_falling_back": not reply_to, "m.in_reply_to": {"event_id": reply_to or root}}
    return {"m.relates_to": {"rel_type": "m.thread", "event_id": root, **reply}}


def channel_table(bot, *allowed, url=None, extra="", name="shop"):
    """Each of `allowed` is a user, or "*"."""
    return f"""
[channels.{name}]
kind = "matrix"
agent = "assistant"
homeserver = "{url or bot.server.url}"
access_token = "{bot.token}"
allow_from = {json.dumps([getattr(user, "id", user) for user in allowed])}
{extra}
"""
