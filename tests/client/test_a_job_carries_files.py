"""Files in each kind of message, through the client and a real service."""

import asyncio
import os

from raven_reliability.client import Client, File, Question, Reply, deliver, work
from tests.client.test_a_job_converses import CONFIG, until
from tests.harness.service import TOKEN
from turns.notices import Notices

DATA = os.urandom(900_000)


def not_sent(name, code):
    return Notices().about_file("file_not_sent", name, code)


def test_files_go_both_ways_across_a_restart_and_only_those_offered(make_service, tmp_path):
    service = make_service(CONFIG + "[files]\nmax_file_mib = 1\n", lease_seconds=30).start()
    (secret := tmp_path / "secret").write_text("secret")
    (report := tmp_path / "report.bin").write_bytes(DATA[::-1])
    seen, limits = {"c": [], "news": [], "lost": []}, []

    async def handler(job):
        if job.conversation == "lost":
            return job.attachments[0]["missing"]
        if job.mode == "answer":
            odd = [File(bytes(20 * 2**20), "huge"), {"id": "expired", "name": "old"}, {"path": job.text}]
            return Reply("done", [*odd, File(report)])
        await asyncio.to_thread(service.kill)
        restarting = asyncio.create_task(asyncio.to_thread(service.start))
        quoted, own = job.files
        copy, _ = await asyncio.gather(job.open(own), job.emit("", attachments=[File(b"", "empty")]))
        with copy:
            assert copy.read() == DATA
        await restarting
        return Question("which?", [File(b"".join([piece async for piece in job.stream(quoted)]), "copy")])

    async def main():
        async def send(message):
            for file in message.attachments:
                if "id" in file:
                    seen[message.conversation].append((file["name"], b"".join([p async for p in client.stream(file)])))
                    limits.append(message.expires_in)
            seen[message.conversation] += filter(None, [message.text])

        async with asyncio.timeout(90), Client(service.url, TOKEN) as client, asyncio.TaskGroup() as group:
            tasks = [
                group.create_task(job) for job in (deliver(client, "talk", send), work(client, "assistant", handler))
            ]
            quotes = [{"attachments": [File(b"quoted", "q")]}]
            await client.accept("talk", "c", "1", "look", attachments=[File(DATA, "in")], quotes=quotes)
            await until(lambda: "which?" in seen["c"])
            await client.accept("talk", "c", "2", str(secret))
            await client.accept("talk", "lost", "1", "hi", attachments=[File(tmp_path / "absent")])
            for _ in range(2):
                await client.announce("talk", "news", "key", "", attachments=[File(b"news", "n")])
            await until(lambda: len(seen["c"]) == 5 and seen["news"] and "unreadable" in seen["lost"])
            for task in tasks:
                task.cancel()

    asyncio.run(main())

    done = "\n\n".join(["done", not_sent("huge", "too_large"), not_sent("old", "gone")])
    assert seen["c"] == [("empty", b""), ("copy", b"quoted"), "which?", done, ("report.bin", DATA[::-1])]
    assert seen["news"] == [("n", b"news")]
    assert seen["lost"] == [Notices().about_file("file_not_fetched", "absent", "unreadable"), "unreadable"]
    assert max(limits) == 4 * 3 + 18
    assert service.rows("SELECT id FROM outbox_storedfile WHERE name = 'secret'") == []
