"""A stand-in for the Bot API, with its limits and its errors."""

import asyncio
import json
import re
import time
from collections import defaultdict
from itertools import count

from aiohttp import web

from tests.fakes.file_host import FileHost
from tests.fakes.server import FakeServer

PERSON = 7
KINDS = {"message", "edited_message", "callback_query"}
REACTIONS = {"👀", "👍", "👎", "🤔", "👌", "✍"}


class Refused(Exception):
    def __init__(self, status, description, **parameters):
        self.body = {"ok": False, "error_code": status, "description": description, "parameters": parameters}


def units(text):
    return len(text.encode("utf-16-le")) // 2


def buttons_in(message):
    return [button for row in message.get("reply_markup", {}).get("inline_keyboard", []) for button in row]


def check_text(arguments):
    text = arguments["text"]
    if not text.strip() or units(text) > 4096:
        raise Refused(400, f"Bad Request: message {'is too long' if text.strip() else 'text is empty'}")
    for entity in arguments.get("entities", []):
        fits = entity["length"] > 0 and entity["offset"] + entity["length"] <= units(text)
        if not fits or not re.match("https?://", entity.get("url", "https://")):
            raise Refused(400, "Bad Request: can't parse entities")
    if any(len(button["callback_data"].encode()) > 64 for button in buttons_in(arguments)):
        raise Refused(400, "Bad Request: BUTTON_DATA_INVALID")


async def arguments_of(request):
    """They come as JSON or as a form, in which all but text is JSON."""
    if request.content_type == "application/json":
        return await request.json()
    form = await request.post()
    plain = ("text", "parse_mode", "action", "document", "file_id", "caption")
    arguments = {key: getattr(one, "filename", one) if key in plain else json.loads(one) for key, one in form.items()}
    if isinstance(document := form.get("document"), web.FileField):
        with document.file:
            arguments["bytes"] = document.file.read()
    return arguments


class FakeTelegram(FakeServer):
    """`faults[method]` is used up one a call: a Refused, "drop" (apply the call, then hang up) or None.

    While `sends_fail_with` is an HTTP status, every `sendMessage` gets it, and all else works.

    People `write`, `edit` and `click`, and see what is `shown`, the `draft`, the `buttons` and the `menu`.
    Telegram tells a bot of no deletion, so `delete` only takes away one of the bot's own messages.
    """

    def __init__(self, bot_id=4242):
        super().__init__()
        self.me = {"id": bot_id, "is_bot": True, "username": "Raven_bot", "can_read_all_group_messages": False}
        self.me["first_name"] = "Raven"
        self.token, self.webhook = f"{bot_id}:never-to-be-logged", ""
        self.updates, self.update_ids, self.message_ids = [], count(5000), count(1)
        self.log, self.faults = [], defaultdict(list)
        self.sent, self.reacted = defaultdict(list), {}
        self.deleted_topics, self.upgraded, self.direct_message_chats = set(), {}, set()
        self.sends_fail_with, self.logged_out = None, False
        self.conflicts = self.floods = self.served = 0
        self.menu, self.has_drafts, self.spinning = [], True, set()  # the last: clicks that await their answer
        self._written, self._posted, self._drafts = {}, {}, {}
        self.files, self.host, self.largest_upload = {}, FileHost(), 50 * 2**20
        self._poll, self._sent_at, self._kinds = None, [], None

    def config(self, url=None, name="shop", allow_from='["*"]', extra=""):
        keys = f'bot_token = "{self.token}"\napi_url = "{url or self.url}"\nallow_from = {allow_from}\n{extra}\n'
        return f'[channels.{name}]\nkind = "telegram"\nagent = "assistant"\n{keys}'

    def push(self, **update):
        if not (self._kinds and update.keys() & KINDS - set(self._kinds)):
            self.updates.append({"update_id": next(self.update_ids), **update})

    def write(self, chat=PERSON, text=None, **fields):
        message = {
            "message_id": next(self.message_ids),
            "date": int(time.time()),
            "chat": {"id": chat, "type": "private" if chat > 0 else "supergroup"},
            "from": {"id": PERSON, "is_bot": False},
        }
        message["chat"] |= {"is_direct_messages": True} if chat in self.direct_message_chats else {}
        message |= ({"text": text} if text else {}) | fields
        self._written[chat] = message
        self.push(message=message)
        return message

    def file(self, data, **fields):
        """Keep a file, and return what a message says of it."""
        self.files[file_id := f"file{len(self.files):04}"] = data
        return {"file_id": file_id, "file_size": len(data), **fields}

    def shown_files(self, chat=PERSON):
        """The name, bytes and caption of each of the bot's files."""
        return [(one["document"], one["bytes"], one.get("caption", "")) for one in self.sent[chat] if "bytes" in one]

    def edit(self, chat, text, message=None):
        """A person changes a message that `write` returned, by default the chat's latest."""
        self.push(edited_message=(message or self._written[chat]) | {"text": text, "edit_date": int(time.time())})

    def delete(self, chat, text):
        (number,) = [number for (_, number), one in self._posts(chat) if one["text"] == text]
        self.sent[chat].remove(self._posted.pop((chat, number)))

    def click(self, chat, label, user=PERSON, copy=-1, data=None):
        """Press the latest button with this label, or an earlier `copy`. A slow client may still show a removed one.

        Telegram passes on whatever `data` a client sends, whether or not the button has it.
        """
        number, posted, own_data = [
            (number, one, button["callback_data"])
            for (_, number), one in self._posts(chat)
            for button in buttons_in(one)
            if button["text"] == label
        ][copy]
        query = {"id": str(next(self.message_ids)), "from": {"id": user, "is_bot": False}, "data": data or own_data}
        self.spinning.add(query["id"])
        message = {"message_id": number, "chat": {"id": chat}, "date": 1}
        showing = posted.get("edited", posted)
        message |= {"reply_markup": showing["reply_markup"]} if buttons_in(showing) else {}
        self.push(callback_query=query | {"message": message})

    def buttons(self, chat=PERSON):
        """The labels of all that show now."""
        return [button["text"] for one in self.sent[chat] for button in buttons_in(one.get("edited", one))]

    def draft(self, chat=PERSON):
        """The text of the one that shows now, if any."""
        text, until = self._drafts.get(chat, (None, 0))
        return text if until > time.monotonic() else None

    def _posts(self, chat):
        return [(key, one) for key, one in list(self._posted.items()) if key[0] == chat]

    def write_to_channel(self, chat, subscriber, text):
        """All of a channel's direct messages are in one chat, with a topic for each subscriber."""
        self.direct_message_chats.add(chat)
        user = {"id": subscriber, "is_bot": False}
        self.write(chat, text, direct_messages_topic={"topic_id": subscriber, "user": user}, **{"from": user})

    def shown(self, chat=PERSON):
        return [message["text"] for message in self.sent[chat]]

    def reactions(self, chat=PERSON):
        return sum(len(emoji) for (where, _), emoji in list(self.reacted.items()) if where == chat)

    def made(self, method):
        return [arguments for name, arguments in self.log if name == method]

    async def handle(self, request):
        if request.path.startswith(f"/file/bot{self.token}/documents/"):
            return await self.host.serve(request, self.files[request.path.rpartition("/")[2]])
        token, _, method = request.path.removeprefix("/bot").partition("/")
        arguments = await arguments_of(request)
        self.log.append((method, arguments))
        if self.sends_fail_with and method == "sendMessage":
            return web.Response(status=self.sends_fail_with)
        fault = self.faults[method].pop(0) if self.faults[method] else None
        try:
            if token != self.token:
                raise Refused(401, "Unauthorized")
            if self.logged_out:
                raise Refused(400, "Logged out")
            if isinstance(fault, Refused):
                raise fault
            result = (
                await self._updates(request, **arguments) if method == "getUpdates" else self._do(method, arguments)
            )
        except Refused as refused:
            return web.json_response(refused.body, status=refused.body["error_code"])
        if fault == "drop":
            request.transport.abort()
        return web.json_response({"ok": True, "result": result})

    async def _updates(self, request, offset=0, limit=100, timeout=0, allowed_updates=None, **_):
        self._kinds = allowed_updates or self._kinds
        if self.webhook:
            raise Refused(409, "Conflict: can't use getUpdates method while webhook is active")
        self._poll, deadline = request, time.monotonic() + min(timeout, 50)
        # An offset far outside the queue is ignored.
        while self.updates and 0 < offset - self.updates[0]["update_id"] <= 1000:
            del self.updates[0]
        while not self.updates and time.monotonic() < deadline and request.transport:
            if self._poll is not request:
                self.conflicts += 1
                raise Refused(409, "Conflict: terminated by other getUpdates request")
            await asyncio.sleep(0.01)
        self.served += len(self.updates[:limit])
        return self.updates[:limit]

    def _do(self, method, arguments):
        if method in ("getMe", "getWebhookInfo"):
            return self.me if method == "getMe" else {"url": self.webhook}
        if method == "deleteWebhook" and arguments.get("drop_pending_updates"):
            self.updates.clear()
        if method == "getMyCommands":
            return self.menu
        if method == "setMyCommands":
            self.menu = arguments["commands"]
        if method == "answerCallbackQuery":
            self.spinning.discard(arguments["callback_query_id"])
        if method in ("deleteWebhook", "setMyCommands", "answerCallbackQuery"):
            return True
        if method == "getFile":
            return self._get_file(arguments["file_id"])
        chat = arguments["chat_id"]
        if chat in self.upgraded:
            words = "Bad Request: group chat was upgraded to a supergroup chat"
            raise Refused(400, words, migrate_to_chat_id=self.upgraded[chat])
        if arguments.get("message_thread_id") in self.deleted_topics:
            raise Refused(400, "Bad Request: message thread not found")
        needs_a_topic = chat in self.direct_message_chats and method.startswith("send")
        if needs_a_topic and not arguments.get("direct_messages_topic_id"):
            raise Refused(400, "Bad Request: channel direct messages topic must be specified")
        if method == "sendMessage":
            return self._send(chat, arguments)
        if method == "sendDocument":
            if arguments.get("bytes") == b"":
                raise Refused(400, "Bad Request: file must be non-empty")
            if len(arguments.get("bytes", b"")) > self.largest_upload:
                raise Refused(413, "Request Entity Too Large")
            return self._send(chat, arguments | {"text": arguments["document"]})
        if method == "sendMessageDraft" and self.has_drafts:
            self._draft(chat, arguments)
        elif method == "editMessageReplyMarkup":
            self._edit_buttons(chat, arguments)
        elif method == "setMessageReaction":
            emoji = {one["emoji"] for one in arguments["reaction"]}
            if len(emoji) > 1 or emoji - REACTIONS:
                raise Refused(400, "Bad Request: REACTION_INVALID")
            self.reacted[chat, arguments["message_id"]] = emoji
        elif method != "sendChatAction":
            raise Refused(404, "Not Found")
        return True

    def _get_file(self, file_id):
        if file_id not in self.files:
            raise Refused(400, "Bad Request: invalid file_id")
        if (size := len(self.files[file_id])) > 20 * 2**20:
            raise Refused(400, "Bad Request: file is too big")
        return {"file_id": file_id, "file_size": size, "file_path": f"documents/{file_id}"}

    def _draft(self, chat, arguments):
        if chat < 0 or not arguments["draft_id"]:
            raise Refused(400, "Bad Request: TEXTDRAFT_PEER_INVALID")
        check_text(arguments)
        self._count(chat)
        self._drafts[chat] = arguments["text"], time.monotonic() + 30

    def _edit_buttons(self, chat, arguments):
        if not (posted := self._posted.get((chat, arguments["message_id"]))):
            raise Refused(400, "Bad Request: message to edit not found")
        if buttons_in(posted.get("edited", posted)) == buttons_in(arguments):
            raise Refused(400, "Bad Request: message is not modified")
        posted["edited"] = arguments

    def _send(self, chat, arguments):
        check_text(arguments)
        self._count(chat)
        number, where = next(self.message_ids), {"id": chat, "type": "private" if chat > 0 else "supergroup"}
        self._posted[chat, number] = posted = dict(arguments)
        self._drafts.pop(chat, None)
        self.sent[chat].append(posted)
        return {"message_id": number, "date": int(time.time()), "chat": where, "text": arguments["text"]}

    def _count(self, chat):
        now = time.monotonic()
        # (chat or None for all, messages, seconds). The limits are rough: one early message is let through.
        for where, most, seconds in [(chat, 2, 1), (None, 31, 1), *([(chat, 20, 60)] if chat < 0 else [])]:
            if sum(at > now - seconds and where in (None, to) for to, at in self._sent_at) >= most:
                self.floods += 1
                raise Refused(429, "Too Many Requests", retry_after=seconds)
        self._sent_at.append((chat, now))
