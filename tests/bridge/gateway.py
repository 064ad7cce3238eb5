"""A gateway that is not Raven, joined to a real service by the real bridge."""

import asyncio
import tempfile
import threading
from collections import defaultdict
from functools import partial
from itertools import count
from pathlib import Path

from raven_reliability.bridge.host import Inbound, Place, TurnFailed
from raven_reliability.bridge.link import Link
from raven_reliability.client import Client, Outcome

MAX_LENGTHS = {"weixin": 100, "telegram": 100}
_ids = count()


class Gateway:
    """Each word of a message is a step of its turn: think, tool, listen, say, ask, read or fail. All are echoed."""

    adapters = tuple(MAX_LENGTHS)
    turns_at_once = 4

    def __init__(self, service, token):
        self.sent, self.began, self.effects, self.stopped = defaultdict(list), [], [], []
        self.connected, self.refusals, self.may_go_on = set(self.adapters), {}, threading.Event()
        self.upload_seconds, self.paths, self.errands = 0, [], {}
        self.folder, self.history, self._client = service.home / "gateway", [], Client(service.url, token)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=asyncio.Runner(loop_factory=lambda: self._loop).run, args=[self._live()])
        self._ready = threading.Event()
        self._thread.start()
        self._ready.wait()

    async def _live(self):
        self.link = Link(self._client, "raven", self)
        async with self._client:
            self._running = asyncio.create_task(self.link.run())
            self._ready.set()
            await asyncio.wait([self._running])
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

    def crash(self):
        """Stop without a word to the service."""
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._running.cancel)
            self._thread.join()

    def has_left(self):
        return not self._thread.is_alive()

    def call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def hear(self, chat, text, message_id=None, adapter="weixin", **extras):
        message = Inbound(Place(adapter, chat, extras=extras), "sender", text, (), message_id or f"m{next(_ids)}")
        return self.call(self.link.accept(message))

    async def run(self, message, voice):
        self.began.append(message.text)
        words = [message.text]
        try:
            for step in message.text.split():
                if step == "think":
                    while not self.may_go_on.is_set():
                        await asyncio.sleep(0.01)
                elif step == "tool":
                    await voice.do("exec", message.text, partial(self._tool, message.text))
                elif step == "listen":
                    await voice.catch_up()
                    words += [one.text for one in voice.read()]
                elif step == "say":
                    with tempfile.TemporaryDirectory() as folder:
                        paths = [Path(folder, name) for name in ("a.png", "b.png")]
                        for path in paths:
                            path.write_text(path.stem)
                        await voice.say("early", list(map(str, paths)))
                elif step == "read":
                    words += self._read(message.files)
                elif step == "ask":
                    words.append(await voice.ask("Sure?"))
                elif step == "fail":
                    raise TurnFailed("model_error")
        except asyncio.CancelledError:
            self.stopped.append(message.text)
            raise
        return " / ".join(words)

    async def _tool(self, text):
        self.effects.append(text)
        return "paid"

    def remember(self, place, request, note):
        self.history.append((place.chat_id, request, note))

    def is_busy(self):
        return False

    async def stop_background_work(self, place):
        return self.errands.pop(place.chat_id, False)

    def is_connected(self, adapter):
        return adapter in self.connected

    async def send(self, place, text, files):
        assert place.adapter in self.connected
        if refusal := self.refusals.get(place.chat_id):
            return refusal
        if not all(Path(path).exists() for path in files):
            return Outcome("rejected", "unreadable")
        self.sent[place.chat_id] += [*self._read(files), *filter(None, [text])]
        await asyncio.sleep(self.upload_seconds if files else 0)  # it arrives, however long we wait to hear so
        return None

    def _read(self, files):
        self.paths += map(Path, files)
        return [f"{Path(path).name}={Path(path).read_text()}" for path in files]

    async def stop_typing(self, place):
        pass
