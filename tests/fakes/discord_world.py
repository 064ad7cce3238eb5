"""What the stand-in for Discord holds: one server with its channels, direct chats, and what people do in them."""

import re
import threading
import time
from copy import deepcopy
from datetime import UTC, datetime
from urllib.parse import quote

from tests.fakes.discord_gateway import Gateway
from tests.fakes.server import FakeServer

BOT, PERSON, BEN, STRANGER, ALERTS, GUILD, ROLE = (str(10**17 + number) for number in range(1, 8))
NAMES = {BOT: "assistant", PERSON: "Ada", BEN: "Ben", STRANGER: "Eve", ALERTS: "Pager"}
BOT_TOKEN = "token-of-the-discord-bot"
TEXT, DIRECT, THREAD = 0, 1, 11
VIEW, SEND, REACT, ATTACH, HISTORY, SEND_IN_THREADS = (1 << bit for bit in (10, 11, 6, 15, 16, 38))
GUILD_MESSAGES, DIRECT_MESSAGES = 1 << 9, 1 << 12


def now():
    return datetime.now(UTC).isoformat()


def user(id):
    said = {"id": id, "username": NAMES[id].lower(), "global_name": NAMES[id], "discriminator": "0", "avatar": None}
    return (
        said | {"public_flags": 0, "flags": 0, "primary_guild": None} | ({"bot": True} if id in (BOT, ALERTS) else {})
    )


def member(**fields):
    return {"roles": [], "joined_at": now(), "deaf": False, "mute": False, "flags": 0} | fields


def buttons_of(message):
    return [button for row in message["components"] for button in row["components"]]


class World(FakeServer):
    """`write`, `edit`, `delete` and `click` are what people do. Each is told to the gateway's sessions."""

    def __init__(self):
        super().__init__()
        self.channels, self.messages, self.contents, self.clicks = {}, {}, {}, {}
        self.permissions = VIEW | SEND | REACT | ATTACH | HISTORY | SEND_IN_THREADS
        self.files_url, self.says_channel_type = self.url, True
        self.gateway = Gateway(self._loop, f"ws://127.0.0.1:{self.port}/gateway", BOT_TOKEN, self._greeting)
        self._last_id, self._numbering = 0, threading.Lock()
        self.general = self.new_channel()

    def new_id(self):
        with self._numbering:
            self._last_id = max(self._last_id + 1, int((time.time() - 1_420_070_400) * 1000) << 22)
            return str(self._last_id)

    def new_channel(self):
        return self._add(TEXT, guild_id=GUILD, name="talk", position=0, permission_overwrites=[])

    def new_thread(self, under=None):
        """A thread under a message has that message's id, and begins with a reference to it."""
        parent = under["channel_id"] if under else self.general
        state = {"archived": False, "archive_timestamp": now(), "auto_archive_duration": 1440, "locked": False}
        fields = {"guild_id": GUILD, "name": "topic", "parent_id": parent, "owner_id": PERSON, "thread_metadata": state}
        counts = {"message_count": 0, "member_count": 1, "total_message_sent": 0}
        thread = self._add(THREAD, under and under["id"], **fields, **counts)
        self.gateway.dispatch("THREAD_CREATE", dict(self.channels[thread]))
        if under:
            self.write(thread, "", reply_to=under, type=21)
        return thread

    def direct(self, person=PERSON):
        chats = (id for id, one in list(self.channels.items()) if one.get("recipients") == [user(person)])
        return next(chats, None) or self._add(DIRECT, recipients=[user(person)])

    def file(self, name, data, type="application/octet-stream"):
        """Keep a file, and return what a message's `attachments` say of it."""
        self.contents[id := self.new_id()] = data
        url = f"{self.files_url}/attachments/{id}/{quote(name)}?ex=expired"
        return {"id": id, "filename": name, "size": len(data), "content_type": type, "url": url, "proxy_url": url}

    def write(self, channel, text, author=PERSON, reply_to=None, **fields):
        message = {"id": self.new_id(), "type": 0, "channel_id": channel, "author": user(author), "flags": 0}
        message |= {"timestamp": now(), "edited_timestamp": None, "pinned": False, "tts": False}
        message |= {"attachments": [], "embeds": [], "components": [], **self._words(text)}
        if reply_to:
            reference = {"type": 0, "channel_id": reply_to["channel_id"], "message_id": reply_to["id"]}
            message |= {"type": 19, "message_reference": reference, "referenced_message": deepcopy(reply_to)}
        message |= fields
        self.messages[channel].append(message)
        self.channels[channel]["last_message_id"] = message["id"]
        self.tell("MESSAGE_CREATE", message)
        return message

    def edit(self, message, text=None, **fields):
        """With no `text`, a change that Discord makes by itself, such as adding a preview."""
        message.update(fields if text is None else self._words(text) | {"edited_timestamp": now()} | fields)
        self.tell("MESSAGE_UPDATE", message)

    def delete(self, message):
        self.messages[message["channel_id"]].remove(message)
        self.tell("MESSAGE_DELETE", {"id": message["id"], "channel_id": message["channel_id"]})

    def button(self, channel, label):
        """The newest button with this label, as a person's screen shows it now. Pass it to `click`."""
        shown = [(message, button) for message in self.messages[channel] for button in buttons_of(message)]
        return deepcopy([pair for pair in shown if pair[1]["label"] == label][-1])

    def click(self, button, person=PERSON):
        """Returns the record that gets the bot's `answer`."""
        (message, pressed), id = button, self.new_id()
        channel = self.channels[message["channel_id"]]
        who = (
            {"guild_id": GUILD, "member": member(user=user(person))}
            if "guild_id" in channel
            else {"user": user(person)}
        )
        click = {"id": id, "application_id": BOT, "type": 3, "token": f"click-{id}", "version": 1, **who}
        click |= {"channel_id": channel["id"], "channel": dict(channel), "message": message}
        click |= {"data": {"component_type": 2, "custom_id": pressed["custom_id"]}, "attachment_size_limit": 10 << 20}
        self.clicks[id] = record = {"token": click["token"], "message": message, "answer": None}
        self.gateway.dispatch("INTERACTION_CREATE", click)
        return record

    def tell(self, event, message):
        """An event says more than history does."""
        channel = self.channels[message["channel_id"]]
        extra = {"guild_id": GUILD, "member": member()} if "guild_id" in channel else {}
        extra |= {"channel_type": channel["type"]} if self.says_channel_type else {}
        intent = GUILD_MESSAGES if "guild_id" in channel else DIRECT_MESSAGES
        self.gateway.dispatch(event, deepcopy(message) | extra, intent)

    def posts(self, channel):
        return [message for message in self.messages[channel] if message["author"]["id"] == BOT]

    def shown(self, channel):
        return [post["content"] for post in self.posts(channel)]

    def shown_files(self, channel):
        """The name, bytes and caption of each of the bot's files."""
        files = [(file, post["content"]) for post in self.posts(channel) for file in post["attachments"]]
        return [(file["filename"], self.contents[file["id"]], caption) for file, caption in files]

    def buttons(self, channel):
        return [button["label"] for post in self.posts(channel) for button in buttons_of(post)]

    def reactions(self, channel):
        return sum(len(message.get("our_reactions", ())) for message in self.messages[channel])

    def of_type(self, type):
        return [dict(channel) for channel in list(self.channels.values()) if channel["type"] == type]

    def roles(self):
        role = {"position": 0, "color": 0, "hoist": False, "mentionable": False, "icon": None, "unicode_emoji": None}
        role |= {"flags": 0, "colors": {"primary_color": 0, "secondary_color": None, "tertiary_color": None}}
        ours = {"id": ROLE, "name": NAMES[BOT], "managed": True, "tags": {"bot_id": BOT}}
        everyone = {"id": GUILD, "name": "@everyone", "managed": False, "permissions": "0"}
        return [role | everyone, role | ours | {"permissions": str(self.permissions)}]

    def _add(self, type, id=None, **fields):
        id = id or self.new_id()
        self.messages[id] = []
        self.channels[id] = {"id": id, "type": type, "flags": 0, "last_message_id": None, **fields}
        return id

    def _words(self, text):
        users = [user(id) for id in dict.fromkeys(re.findall(r"<@!?(\d+)>", text)) if id in NAMES]
        roles, everyone = re.findall(r"<@&(\d+)>", text), bool(re.search("@everyone|@here", text))
        return {"content": text.strip(), "mentions": users, "mention_roles": roles, "mention_everyone": everyone}

    def _greeting(self):
        ready = {"v": 10, "user": user(BOT), "application": {"id": BOT, "flags": 0}}
        guild = {"id": GUILD, "name": "Shop", "unavailable": False, "member_count": 4, "roles": self.roles()}
        guild |= {"channels": self.of_type(TEXT), "threads": self.of_type(THREAD), "members": [member(user=user(BOT))]}
        return ready | {"guilds": [{"id": GUILD, "unavailable": True}]}, guild
