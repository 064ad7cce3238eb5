import asyncio
import os
import subprocess
import tempfile

from raven_reliability.work.files import RunFiles
from raven_reliability.work.folders import remove_abandoned, temporary_folder
from tests.harness.service import TOKEN
from tests.harness.waiting import until


def left_by(script, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / "secret").write_text("secret")
    (tmp_path / "run").mkdir()
    files = RunFiles(tmp_path / "run")
    subprocess.run(["sh", "-ec", script], cwd=tmp_path / "run" / "out", check=True)
    found = []
    for one in files.left():
        if isinstance(one, dict):
            found.append((one["name"], one["missing"]))
        else:
            with one.source as stream:
                found.append((one.name, stream.read()))
    return found


def test_only_plain_files_leave_the_folder(tmp_path):
    script = """mkdir a b; printf 1 > a/x; printf 2 > b/x; mkfifo fifo
    ln -s ../../outside/secret file; ln -s ../../outside folder; ln ../../outside/secret hard"""

    refused = [(name, "not_a_plain_file") for name in ("fifo", "file", "folder", "hard")]
    assert left_by(script, tmp_path) == [("x", b"1"), ("x", b"2"), *refused]


def test_a_link_in_place_of_the_folder_is_not_followed(tmp_path):
    assert left_by("cd ..; rmdir out; ln -s ../outside out", tmp_path) == [("out", "not_a_plain_file")]


def test_more_files_than_a_reply_holds_are_counted(tmp_path):
    found = left_by("touch $(seq 70)", tmp_path)

    assert (len(found), found[-1]) == (64, ("7 more files", "too_many"))


def test_a_folder_in_use_is_not_taken_for_abandoned(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    async def main():
        async with temporary_folder() as folder:
            remove_abandoned()
            assert folder.exists()

    asyncio.run(main())
    assert list(tmp_path.iterdir()) == []


def test_files_reach_the_command_and_come_back_and_no_folder_stays(service, receiver, work, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    env = {"TMPDIR": str(scratch)}
    killed = work(service, "touch began; sleep 300", env=env)
    service.say(conversation="killed")
    until((tmp_path / "began").exists)
    killed.kill()
    killed.wait()
    assert list(scratch.iterdir())

    contents, headers = [os.urandom(700_000), b""], {"Authorization": f"Bearer {TOKEN}"}
    ids = [service.request("POST", "/api/v1/files?name=x.bin", data, headers).json()["id"] for data in contents]
    work(service, 'cp "$RAVEN_RELIABILITY_FILES_IN"/* "$RAVEN_RELIABILITY_FILES_OUT"; grep -c "Saved as /"', env=env)
    turn = service.say(attachments=[{"id": one} for one in ids])
    service.wait_for(turn, "completed", "delivered")

    files = service.rows("SELECT id, name FROM outbox_storedfile")
    back = {name: service.api("GET", f"/files/{one}").body for one, name in files if one not in ids}
    assert (receiver.replies(), back) == (["2"], {"x.bin": contents[0], "x-2.bin": b""})
    assert service.rows("SELECT count(*) FROM outbox_fileuse") == [(4,)]
    assert list(scratch.iterdir()) == []
