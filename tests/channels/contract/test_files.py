"""Kill the service before, in the middle of and after each call of a transfer. The same bytes still come back."""

import asyncio
import os
import re
import time
from itertools import count

from tests.channels.contract import test_discord, test_matrix, test_slack, test_telegram
from tests.channels.contract.gate import Gate
from tests.channels.contract.suite import REPEAT
from tests.fakes.discord import route_of
from tests.fakes.file_host import send_half
from tests.fakes.slack import BOT
from tests.harness.service import TOKEN
from tests.harness.waiting import until

CONFIG = f'[agents.assistant]\nkind = "echo"\n[clients.test]\ntoken = "{TOKEN}"\nchannels = ["shop"]\n'
SIZE = 600_000
NAME = re.compile(r"case\d+\.png")


class FileGate(Gate):
    """Its stops are by the file's name. In the "middle" of a call, half of the file has crossed."""

    async def handle(self, request):
        body = await request.read()
        name, call = self.platform.classify(request.method, request.path, body) or (None, None)
        if self._opened.is_set() or not call or self.stops.get(name) != (call, "middle"):
            return await super().handle(request)
        if request.method == "GET":
            response = await send_half(request, (await self._forward(request, body)).body)
            await self._hold(request, name)
            return response
        _, platform = await asyncio.open_connection("127.0.0.1", int(self.platform.url.rpartition(":")[2]))
        head = [f"POST {request.raw_path} HTTP/1.1", *(f"{key}: {value}" for key, value in request.headers.items())]
        platform.write("\r\n".join([*head, "", ""]).encode() + body[: len(body) // 2])
        try:
            return await self._hold(request, name)
        finally:
            platform.close()


class Slack(test_slack.SlackPlatform):
    calls = ("files.info", "download", "files.getUploadURLExternal", "upload", "files.completeUploadExternal", "shown?")

    def config(self, url, delay=0):
        self.files_url = url
        return super().config(url, delay)

    def share(self, channel, name, data):
        self.tell(self.store(channel, f"<@{BOT}>", subtype="file_share", files=[self.file(name, data, "image/png")]))

    def classify(self, method, path, body):
        said = path + (body.decode() if path.startswith("/api/files.") else "")
        call = {"files-pri": "download", "upload": "upload"}.get(path.split("/")[1], path.removeprefix("/api/"))
        if found := re.search(r"F\d{4}", said):
            file = self.files[found[0]]
            return file["name"], "shown?" if "shares" in file and call == "files.info" else call
        return (found[0], call) if (found := NAME.search(said)) else None


class Telegram(test_telegram.Platform):
    calls, chats = ("getFile", "download", "upload"), count(100)

    def share(self, chat, name, data):
        self.write(chat, document=self.file(data, file_name=name))

    def classify(self, method, path, body):
        if path.endswith("/sendDocument"):
            return NAME.search(body.decode("latin-1"))[0], "upload"
        found = re.search(r"file(\d{4})", path + body.decode())
        is_download = path.startswith("/file/")
        return found and (is_download or "getFile" in path) and (f"case{int(found[1])}.png", self.calls[is_download])


class Homeserver(test_matrix.Homeserver):
    calls = ("download", "upload", "event")

    def __init__(self, synapse):
        super().__init__(synapse)
        self.names = {}

    def share(self, room, name, data):
        url = self.person.upload(data)
        self.names[url.rpartition("/")[2]] = name
        self.person.say(room, name, {"msgtype": "m.image", "url": url})

    def classify(self, method, path, body):
        if "/media/download/" in path:
            return self.names[path.rpartition("/")[2]], "download"
        found = NAME.search(body.decode("latin-1"))
        return found and (found[0], "upload" if path.endswith("/upload") else "event")

    def shown_files(self, room):
        return self.person.files(room, self.bot)


class Discord(test_discord.DiscordPlatform):
    calls = ("message", "download", "upload")

    def config(self, url, delay=0):
        self.files_url = url
        return super().config(url, delay)

    def share(self, channel, name, data):
        self.write(channel, "", attachments=[self.file(name, data, "image/png")])

    def classify(self, method, path, body):
        name, ids = route_of(method, path)
        if name == "message":
            return self._find(*ids)["attachments"][0]["filename"], name
        found = NAME.search(path + body.decode("latin-1"))
        return found and (found[0], "upload" if name else "download")


def check_files(platform, make_service):
    """One conversation for each point of each call, all held there at once, so that one kill does for all."""
    cases = [(call, when) for call in platform.calls for when in ("before", "after")]
    cases += [("download", "middle"), ("upload", "middle")]
    with FileGate(platform) as gate:
        gate.stops = {f"case{number}.png": case for number, case in enumerate(cases)}
        sent = {name: (platform.new_conversation(), name.encode() + os.urandom(SIZE)) for name in gate.stops}
        service = make_service(CONFIG + platform.config(gate.url), send_timeout_seconds=6).start()
        platform.connect(service)
        for name, (conversation, data) in sent.items():
            platform.share(conversation, name, data)
        until(lambda: gate.held == set(sent), 90, "each transfer to reach its call")
        service.kill()
        gate.open()
        service.start()

        def all_are_delivered():
            time.sleep(0.2)
            states = [turn["delivery"]["state"] for turn in service.api("GET", "/turns").json()["items"]]
            return states == ["delivered"] * len(sent)

        until(all_are_delivered, 120, "every delivery to settle")
        for name, (conversation, data) in sent.items():
            case, files = gate.stops[name], platform.shown_files(conversation)
            assert {(one[0], one[1] == data) for one in files} == {(name, True)}, case
            marks = [caption.startswith(REPEAT) for _, _, caption in files]
            assert all(marks[1:]) if platform.policy == "mark" else marks == [False], case
            assert len(platform.shown(conversation)) == len(files), f"{case}: a placeholder or a notice shows"
        return service


def test_slack_gets_each_file_back_once(make_service):
    with Slack() as slack:
        check_files(slack, make_service)


def test_telegram_gets_each_file_back_with_any_repeat_marked_and_its_token_is_kept_nowhere(make_service):
    with Telegram() as telegram:
        service = check_files(telegram, make_service)
    assert telegram.token not in service.log + str(service.rows("select attachments from turns_turn"))


def test_matrix_gets_each_file_back_once(make_service, synapse):
    check_files(Homeserver(synapse), make_service)


def test_discord_gets_each_file_back_once(make_service):
    with Discord() as discord:
        check_files(discord, make_service)
