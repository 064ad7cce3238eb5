"""A function reads stored files, and sends back only those that it offers."""

import os

import pytest

from outbox.models import StoredFile
from tests.agents.python import filing
from tests.agents.python.unruly import noted
from tests.agents.watching import sent_files
from tests.factories import TurnFactory
from tests.harness.files import store
from tests.harness.steps import deliver
from turns.operations.retry_and_cancel import cancel_turn


@pytest.fixture
def use(agent, work, here):
    def apply(function="plain", files=""):
        agent(f'target = "{filing.__name__}.{function}"\n[files]\n{files}', kind="python")

    return apply


@pytest.mark.parametrize("function", ["plain", "awaited"])
def test_bytes_are_the_same_both_ways(use, work, function):
    use(function)
    data = os.urandom(1_000_001)
    assert work(TurnFactory(text="copy", attachments=[store(data)])).question == filing.digest([data])
    assert sent_files() == [("copy.bin", data), ("empty.txt", b"")]


def test_a_senders_path_is_neither_opened_nor_uploaded(use, work, here):
    use()
    (secret := here.home / "secret").write_text("private")
    assert work(TurnFactory(text="echo", attachments=[{"path": str(secret)}])).reply == "not stored"
    assert not StoredFile.objects.exists()


@pytest.mark.parametrize(("limit", "code"), [("max_file_mib = 1", "too_large"), ("max_store_mib = 1", "store_full")])
def test_a_file_that_cannot_be_read_or_stored_is_named_and_the_rest_goes(use, work, here, limit, code):
    use(files=limit)
    work(TurnFactory(text="flawed"))
    assert sent_files() == [("fine.txt", b"fine")]
    text = deliver()[0][1]
    assert (text.startswith("Here."), text.count("unreadable"), text.count(code)) == (True, 3, 1)
    assert ("absent.pdf" in text, "big.bin" in text, str(here.home) in text) == (True, True, False)


def test_a_stop_ends_a_transfer(use, work, here, caplog):
    use()
    turn = TurnFactory(text="busy", attachments=[store(bytes(600_000))])
    work(lambda: noted(here, "reading"))
    cancel_turn(turn.id, 1)
    work(lambda: noted(here, "lease lost"))
    assert "agent.stuck" not in caplog.messages
