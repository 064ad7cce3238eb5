"""`chat` talks to the running service from a terminal."""

import os
import pty
import select
import subprocess
import termios
from concurrent.futures import ThreadPoolExecutor

from raven_reliability.config.home import FIRST_CONFIG
from tests.harness.service import COMMAND, TOKEN
from tests.harness.waiting import until

CONFIG = "[agents." + FIRST_CONFIG.format(token=TOKEN).partition("[agents.")[2]
BY_HAND = (
    CONFIG.replace('"echo"', '"pull"').replace("drafts", 'while_busy = "steer"\ndrafts') + 'agents = ["assistant"]'
)


def claim(service):
    """Returns a function that makes calls on the lease."""
    (lease,) = until(lambda: service.api("POST", "/leases", {"agent": "assistant", "wait": 5}).json()["items"])
    return lambda action, **body: service.api("POST", f"/leases/{lease['id']}/{action}", body).json()


def test_each_line_gets_its_reply_and_state_and_no_reply_drives_the_terminal(make_service):
    service = make_service(CONFIG).start()

    chat = service.command("chat", input="one\n\n[bold]two\x1b[2J\n")

    assert (chat.returncode, chat.stderr) == (0, "")
    assert [line for line in chat.stdout.splitlines() if "agent>" in line] == ["agent> one", "agent> [bold]two�[2J"]
    assert chat.stdout.count("completed, delivered") == 2


def test_without_a_service_it_says_how_to_start_one(make_service):
    chat = make_service(CONFIG).command("chat", input="one\n")

    assert chat.returncode == 1
    assert "raven-reliability serve" in chat.stderr


def test_a_pipe_gets_choices_and_all_that_is_owed_but_no_draft(make_service):
    service = make_service(BY_HAND, lease_seconds=60).start()

    with ThreadPoolExecutor() as pool:
        chat = pool.submit(service.command, "chat", input="order\nno choice\n2\n/new\n")
        lease = claim(service)
        lease("draft", text="half")
        until(lambda: service.rows("SELECT 1 FROM outbox_message WHERE drafted_at IS NOT NULL AND state = 'sent'"))
        lease("ask", key="k", text="Which?", choices=["Tea", "Coffee"], only_choices=True)
        claim(service)("complete", text="Coffee it is")
        claim(service)("complete", text="And that")

    out = chat.result().stdout
    places = [out.index(words) for words in ("2. Coffee", "agent> Coffee it is", "agent> And that", "Starting afresh")]
    assert (places, "half" in out) == (sorted(places), False)


def test_a_terminal_shows_the_answer_grow_while_a_correction_is_typed(make_service):
    service, (keyboard, terminal), seen = make_service(BY_HAND, lease_seconds=60).start(), pty.openpty(), bytearray()
    modes = termios.tcgetattr(terminal)

    def shows(words):
        while select.select([keyboard], [], [], 0)[0]:
            seen.extend(os.read(keyboard, 65536))
        return words.encode() in seen

    env = service.env | {"TERM": "xterm"}
    with subprocess.Popen([*COMMAND, "chat"], env=env, stdin=terminal, stdout=terminal) as chat:
        try:
            until(lambda: shows("you>"))
            os.write(keyboard, b"deploy\nin prod\x17stagx\x7f\x1b[A")
            until(lambda: shows("Waiting for the agent"))
            lease = claim(service)
            lease("draft", text="So far\x1b[2J", activity="searching")
            until(lambda: shows("So far\ufffd[2J") and shows("searching"))
            os.write(keyboard, b"ing\n\x04")
            until(lambda: lease("heartbeat")["waiting"])
            assert lease("take", key="k")["prompt"] == "in staging"
            lease("complete", text="Deployed")
            until(lambda: shows("Deployed") and chat.poll() is not None)
            assert (chat.returncode, termios.tcgetattr(terminal)) == (0, modes)
        finally:
            chat.kill()
            os.close(keyboard)
            os.close(terminal)


def test_a_file_is_sent_and_saved_beside_one_of_its_name(make_service, tmp_path):
    service, data = make_service(BY_HAND, lease_seconds=60).start(), os.urandom(300_000)
    (folder := tmp_path / "my files").mkdir()
    (folder / "a.bin").write_bytes(data)
    lines = f'/save\n/file {tmp_path}/absent\n/file "{folder}/a.bin" look\n/save 1 {folder}\n'

    with ThreadPoolExecutor() as pool:
        chat = pool.submit(service.command, "chat", input=lines)
        lease = claim(service)
        ((file_id,),) = service.rows("SELECT id FROM outbox_storedfile")
        lease("complete", attachments=[{"id": file_id}])

    for words in ("Not saved. There is no", "Not accepted. No such file", "[a.bin, 300.0 kB: /save 1]"):
        assert words in chat.result().stdout
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {"a.bin": data, "a-2.bin": data}
