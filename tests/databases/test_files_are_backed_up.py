"""Stored files come back from a backup byte for byte, and are never whole in memory on the way."""

import os
import tracemalloc

from django.core.management import call_command
from django.db import connection

from outbox.files.chunks import stored_bytes
from outbox.models import StoredFile
from tests.factories import TurnFactory
from tests.harness.files import content, store
from tests.turns.operations.test_commands import run


def test_files_come_back_whole_with_little_memory(transactional_db, tmp_path):
    data = os.urandom(24 * 2**20 + 1)
    files = [store(data), store(b"")]
    TurnFactory(attachments=files)

    tracemalloc.start()
    try:
        run("backup", tmp_path / "backup")
        call_command("flush", interactive=False)
        run("restore", tmp_path / "backup")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    connection.close()  # a restore changes its session's timeouts

    assert [content(file) for file in files] == [data, b""]
    assert (stored_bytes(), [file.uses for file in StoredFile.objects.all()]) == (len(data), [1, 1])
    assert peak < 20 * 2**20
