"""Uploads and downloads, against a server that breaks off where it is told to."""

import asyncio
import os

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from raven_reliability.client import Client, File, Refused

DATA = os.urandom(1_000_000)
STORED = {"id": "f1", "name": "a.bin", "size": len(DATA)}


def talk(answers, scene):
    """Each request gets the next of `answers`."""

    async def main():
        server = RawTestServer(lambda request: answers.pop(0)(request))
        async with asyncio.timeout(30), server, Client(str(server.make_url("")), "token") as client:
            return await scene(client)

    return asyncio.run(main())


def sends(length, *, says_length=True):
    async def answer(request):
        said = f"Content-Length: {len(DATA)}\r\n" if says_length else ""
        request.transport.write(f"HTTP/1.1 200 OK\r\nContent-Disposition: attachment\r\n{said}\r\n".encode())
        request.transport.write(DATA[:length])
        request.transport.close()
        return web.Response()

    return answer


def refuses(status, code):
    async def answer(request):
        return web.json_response({"code": code, "detail": code}, status=status)

    return answer


async def hangs_up(request):
    await request.content.readany()
    request.transport.abort()
    return web.Response()


async def stores(request):
    return web.json_response(STORED | {"name": request.query["name"], "equal": await request.content.read() == DATA})


def test_a_download_goes_on_after_each_break_and_overwrites_nothing(tmp_path):
    (tmp_path / "a.bin").write_text("mine")
    answers = [sends(300_001), refuses(503, "unavailable"), sends(7), sends(600_000, says_length=False), sends(None)]

    path = talk(answers, lambda client: client.save(STORED | {"name": "../a.bin"}, tmp_path))

    assert (path, path.read_bytes() == DATA) == (tmp_path / "a-2.bin", True)
    assert (tmp_path / "a.bin").read_text() == "mine"


def test_half_a_file_or_a_login_page_is_never_saved(tmp_path):
    async def login_page(request):
        return web.Response(text="Sign in")

    for answers in ([sends(300_000), refuses(404, "not_found")], [login_page]):
        with pytest.raises(Refused):
            talk(answers, lambda client: client.save(STORED, tmp_path))

    assert list(tmp_path.iterdir()) == []


def test_an_upload_starts_again_though_its_file_is_deleted(tmp_path):
    (path := tmp_path / "a&b 猫.bin").write_bytes(DATA)

    async def deletes(request):
        path.unlink()
        return await hangs_up(request)

    stored = talk([deletes, refuses(503, "unavailable"), stores], lambda client: client.upload(File(path)))

    assert (stored["name"], stored["equal"]) == ("a&b 猫.bin", True)


def test_what_cannot_be_stored_is_named_and_not_tried_for_ever(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "shrinks").write_bytes(DATA)

    async def shrinks(request):
        os.truncate(tmp_path / "shrinks", 5)
        return await hangs_up(request)

    async def waits(request):
        await request.content.read()

    offered = [File(DATA, "full"), *(File(tmp_path / name) for name in ("fifo", "absent", "shrinks"))]
    named = talk([refuses(507, "store_full"), shrinks, waits], lambda client: client.store(offered))

    codes = {"full": "store_full", "fifo": "unreadable", "absent": "unreadable", "shrinks": "unreadable"}
    assert named == [{"name": name, "missing": code} for name, code in codes.items()]
