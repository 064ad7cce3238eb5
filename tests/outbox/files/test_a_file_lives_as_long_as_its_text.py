import os

import pytest

from outbox.base.errors import NotFound, StoreFull
from outbox.base.files import safe_name, safe_type
from outbox.files import chunks, expiry
from outbox.models import FileChunk, StoredFile
from tests.conftest import DEFAULT_CONFIG
from tests.factories import TurnFactory
from tests.harness.files import content, store
from tests.harness.steps import claim, complete, deliver
from turns.operations import retention

pytestmark = pytest.mark.usefixtures("db", "clock")
DAY = 86400


def purge():
    retention.delete_some(), retention.erase_some()
    while expiry.purge_some():
        pass
    return StoredFile.objects.count(), FileChunk.objects.exists(), chunks.stored_bytes()


def answered_turn(file):
    TurnFactory(attachments=[{"id": file["id"]}])
    complete(*claim())
    deliver()


@pytest.mark.parametrize("days_to_delete", [180, 30])
def test_a_file_goes_with_the_last_text_that_uses_it(clock, configure, days_to_delete):
    configure(f"{DEFAULT_CONFIG}[retention]\nrecord_days = {days_to_delete}")
    file = store(data := os.urandom(3_000_000))
    answered_turn(file)
    clock.advance(20 * DAY)
    answered_turn(file)
    clock.advance(20 * DAY)
    assert (purge(), content(file)) == ((1, True, len(data)), data)
    clock.advance(11 * DAY)
    assert purge() == (0, False, 0)


def test_an_upload_that_nothing_uses_goes_after_a_day_and_half_of_one_much_sooner(clock):
    store(b"whole")
    chunks.begin("0" * 24, "half", "", "", 0)
    chunks.append("0" * 24, 0, b"half")
    clock.advance(600)
    assert purge() == (1, True, 5)
    with pytest.raises(NotFound):
        chunks.finish("0" * 24, 4)
    clock.advance(DAY)
    assert purge() == (0, False, 0)


def test_a_replayed_chunk_is_stored_and_counted_once():
    chunks.begin(pk := "0" * 24, "a", "", "", 0)
    chunks.append(pk, 0, b"ab"), chunks.append(pk, 0, b"ab"), chunks.append(pk, 2, b"c")
    assert (content(chunks.finish(pk, 3)), chunks.stored_bytes()) == (b"abc", 3)


def test_the_store_never_passes_its_limit_whatever_size_was_declared(configure):
    configure(f"{DEFAULT_CONFIG}[files]\nmax_store_mib = 1")
    chunks.begin(pk := "0" * 24, "a", "", "", 0)
    store(bytes(2**20 - 1))
    with pytest.raises(StoreFull):
        chunks.append(pk, 0, b"ab")
    assert (chunks.stored_bytes(), FileChunk.objects.filter(file=pk).exists()) == (2**20 - 1, False)


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("../../x", "x"),
        ("C:\\Users\\a\\report.pdf", "report.pdf"),
        ("..", "file.png"),
        ("-rf", "rf"),
        ("a\r\nb\0\u202e.txt", "ab.txt"),
        ("猫" * 300 + ".jpeg", "猫" * 53 + ".jpeg"),
    ],
)
def test_a_name_is_one_harmless_part_of_a_path(given, name):
    assert safe_name(given, "image/png") == name


@pytest.mark.parametrize(
    ("given", "type"), [("Text/CSV; charset=utf-8", "text/csv"), ("a/b\r\nX: y", "image/png"), ("", "image/png")]
)
def test_a_type_that_is_none_is_guessed_from_the_name(given, type):
    assert safe_type(given, "a.png") == type
