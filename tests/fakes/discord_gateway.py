"""The gateway of the stand-in for Discord: sessions, which keep their events while nobody is connected."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count

from aiohttp import web

MESSAGE_CONTENT = 1 << 15
LARGEST_FRAME_BYTES = 4096


@dataclass
class Session:
    intents: int
    events: list = field(default_factory=list)  # an event's sequence number is its place here, counted from 1
    more: asyncio.Event = field(default_factory=asyncio.Event)
    socket: object = None


class Gateway:
    """`faults` meets the next Identify or Resume calls: None, a close code, or "silence"."""

    def __init__(self, loop, url, token, greeting):
        self.url, self.resume_url, self._loop, self._token, self._greeting = url, url, loop, token, greeting
        self.sessions, self.faults, self._ids = {}, [], count()
        self.identifies, self.resumes, self.heartbeats, self.closes = 0, 0, [], []
        self.heartbeat_seconds, self.answers_heartbeats, self.allows_content = 41.25, True, True

    @property
    def connected(self):
        return [session for session in list(self.sessions.values()) if session.socket is not None]

    def dispatch(self, event, data, intent=0):
        for session in list(self.sessions.values()):
            if session.intents & intent == intent:
                session.events.append((event, data))
                self._loop.call_soon_threadsafe(session.more.set)

    async def send(self, op, data=None):
        for session in self.connected:
            await session.socket.send_json({"op": op, "d": data, "s": None, "t": None})

    async def close(self, code=4000):
        for session in self.connected:
            socket, session.socket = session.socket, None
            await socket.close(code=code)

    async def serve(self, request):
        if (request.query.get("v"), request.query.get("encoding")) != ("10", "json"):
            return web.Response(status=400)
        socket, id, writer = web.WebSocketResponse(max_msg_size=LARGEST_FRAME_BYTES, timeout=1), None, None
        await socket.prepare(request)
        try:
            await socket.send_json({"op": 10, "d": {"heartbeat_interval": int(self.heartbeat_seconds * 1000)}})
            while (frame := await socket.receive()).type == web.WSMsgType.TEXT:
                op, data = frame.json()["op"], frame.json()["d"]
                if op == 1:
                    self.heartbeats.append(data)
                    if self.answers_heartbeats:
                        await socket.send_json({"op": 11})
                elif id := await self._admit(socket, op, data):
                    writer = asyncio.create_task(self._write(socket, self.sessions[id], data.get("seq", 0)))
            if frame.type == web.WSMsgType.CLOSE:
                self.closes.append(frame.data)
                if frame.data in (1000, 1001):
                    self.sessions.pop(id, None)
        except ConnectionError:
            pass
        finally:
            if writer:
                writer.cancel()
            if (session := self.sessions.get(id)) and session.socket is socket:
                session.socket = None
        return socket

    async def _admit(self, socket, op, data):
        """Returns the id of the session that begins or goes on."""
        self.identifies, self.resumes = self.identifies + (op == 2), self.resumes + (op == 6)
        if fault := (self.faults and self.faults.pop(0)) or self._close_code(op, data):
            if fault != "silence":
                await socket.close(code=fault)
            return None
        if op == 2:
            id = f"session{next(self._ids)}"
            ready, *guilds = self._greeting()
            ready |= {"session_id": id, "resume_gateway_url": self.resume_url}
            self.sessions[id] = Session(data["intents"], [("READY", ready), *(("GUILD_CREATE", one) for one in guilds)])
        elif session := self.sessions.get(id := data["session_id"]):
            for index, event in enumerate(session.events):
                session.events[index] = None if event == ("RESUMED", {}) else event
            session.events.append(("RESUMED", {}))
        else:
            await socket.send_json({"op": 9, "d": False})
            return None
        self.sessions[id].socket = socket
        return id

    def _close_code(self, op, data):
        if op not in (2, 6):
            return 4001
        if data["token"] != self._token:
            return 4004
        if op == 2 and data["intents"] & MESSAGE_CONTENT and not self.allows_content:
            return 4014
        session = self.sessions.get(data.get("session_id"))
        return 4007 if session and data["seq"] > len(session.events) else None

    async def _write(self, socket, session, sent):
        with suppress(ConnectionError):
            while session.socket is socket:
                if sent == len(session.events):
                    session.more.clear()
                    await session.more.wait()
                    continue
                sent += 1
                if event := session.events[sent - 1]:
                    await socket.send_json({"op": 0, "s": sent, "t": event[0], "d": event[1]})
