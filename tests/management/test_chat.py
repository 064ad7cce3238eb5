"""`chat` talks to the running service from a terminal."""

from tests.harness.service import TOKEN

CONFIG = f"""
[agents.assistant]
kind = "echo"

[channels.local]
kind = "pull"
agent = "assistant"

[clients.local]
token = "{TOKEN}"
channels = ["local"]
"""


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
