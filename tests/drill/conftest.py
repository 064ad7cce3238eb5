import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.harness.service import COMMAND, ROOT, is_alive
from tests.harness.waiting import until


class User:
    """Someone whose own home and database are unusable, so that a drill which reached for them would fail."""

    def __init__(self, folder):
        self.folder, self.home, self.scratch, self.code = folder, folder / "home", folder / "tmp", ROOT
        self.home.mkdir()
        self.scratch.mkdir()
        (self.home / "config.toml").write_text("not TOML")
        self.drill = None

    def breaks(self, module, addition):
        self.code = self.folder / "code"
        for package in ("raven_reliability", "turns", "outbox", "templates"):
            if not (self.code / package).exists():
                shutil.copytree(ROOT / package, self.code / package)
        assert (self.code / module).exists(), f"{module} has moved"
        with (self.code / module).open("a") as source:
            source.write(f"\n{addition}\n")

    def starts(self, *arguments):
        env = os.environ | {"RAVEN_RELIABILITY_HOME": str(self.home), "DATABASE_URL": "not a URL"}
        env |= {"PGOPTIONS": "-c no_such_setting=1", "PGSERVICE": "no-such-service"}
        env |= {"TMPDIR": str(self.scratch), "PYTHONPATH": str(self.code)}
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.drill = subprocess.Popen([*COMMAND, "drill", *arguments], env=env, cwd=self.folder, **pipes)
        return self.drill

    def runs(self, *arguments):
        out, err = self.starts(*arguments).communicate(timeout=300)
        print(out, err)
        return self.drill.returncode, out, err

    def freezes(self, fault, *arguments):
        drill = self.starts("--fault", fault, *arguments)
        assert any(fault in line for line in drill.stderr)
        until(lambda: any(process.status() == psutil.STATUS_STOPPED for process in self.processes()))
        return drill

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                places = (process.environ().get("TMPDIR", ""), process.cwd())  # PostgreSQL overwrites the first
                if any(place.startswith(str(self.scratch)) for place in places) and is_alive(process):
                    found.append(process)
        return found

    def leftovers(self):
        return [*self.processes(), *self.scratch.iterdir()]


@pytest.fixture
def user():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o711)  # under root PostgreSQL runs as another user, who cannot enter pytest's folders
        user = User(Path(folder))
        yield user
        if user.drill:
            with user.drill:
                user.drill.kill()
            until(lambda: not user.processes(), what="the scratch service to die")
