"""Private temporary folders, which do not pile up when their process is killed."""

import asyncio
import fcntl
import os
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

PREFIX = "raven-files-"
AS_A_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


@asynccontextmanager
async def temporary_folder() -> AsyncIterator[Path]:
    """It is locked while in use, and the lock dies with its process."""
    with ExitStack() as locks:
        while not _lock(folder := Path(tempfile.mkdtemp(prefix=PREFIX)), locks):
            pass  # another process took it for abandoned before we had locked it
        try:
            yield folder
        finally:
            await asyncio.to_thread(remove, folder)


def remove_abandoned() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
        with ExitStack() as locks, suppress(OSError):
            if folder.lstat().st_uid == os.getuid() and _lock(folder, locks):
                remove(folder)


def _lock(folder: Path, locks: ExitStack) -> bool:
    try:
        locks.callback(os.close, descriptor := os.open(folder, AS_A_FOLDER))
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, FileNotFoundError):
        return False
    return folder.exists()


def remove(folder: Path) -> None:
    with suppress(RecursionError):
        for parent, names, _ in () if folder.is_symlink() else os.walk(folder):
            for inner in (Path(parent, name) for name in names):
                with suppress(OSError):
                    if not inner.is_symlink():
                        inner.chmod(0o700)  # a command may have made it read-only
        shutil.rmtree(folder, ignore_errors=True)
