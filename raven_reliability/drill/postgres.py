"""A scratch PostgreSQL cluster on loopback, made with the installed server programs. It knows no other server."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from raven_reliability.drill.guarded import Guarded
from raven_reliability.drill.ports import HOST, free_port
from raven_reliability.drill.waiting import CannotContinue, until
from raven_reliability.errors import SetupError

DEBIAN = Path("/usr/lib/postgresql")  # which keeps the server's programs off the PATH
ACCOUNT = "postgres"  # for root, as whom the server refuses to run
MAX_CONNECTIONS = 300


def binaries() -> Path | None:
    """The folder of the server's programs."""
    found: list[Path | str | None] = [*sorted(DEBIAN.glob("*/bin/initdb"), reverse=True), shutil.which("initdb")]
    folders = (Path(initdb).resolve().parent for initdb in found if initdb)
    return next((folder for folder in folders if (folder / "postgres").exists()), None)


class Cluster:
    """Entering it makes the files, and leaving it stops the server and removes them."""

    def __init__(self, password: str = "", log: Path | None = None) -> None:
        if not (programs := binaries()):
            raise SetupError(
                "A drill of several nodes starts a PostgreSQL of its own, but found no initdb and postgres on the PATH "
                f"or under {DEBIAN}. Install PostgreSQL's server package, such as `postgresql`."
            )
        self._programs, self._password, self.port = programs, password, free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="raven-postgres-"))
        self.data, self._log = self.folder / "data", log or self.folder / "log"
        self._options: dict[str, Any] = {
            "cwd": self.folder,
            "user": ACCOUNT if os.geteuid() == 0 else None,
            "env": {key: value for key, value in os.environ.items() if not key.startswith("PG")},
        }
        self._server: Guarded | None = None

    def __enter__(self) -> Self:
        try:
            self._create()
        except BaseException:
            shutil.rmtree(self.folder)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.end(signal.SIGQUIT)
        shutil.rmtree(self.folder)

    def url_at(self, port: int) -> str:
        return f"postgresql://postgres{self._password and ':'}{self._password}@{HOST}:{port}/postgres"

    async def up(self) -> None:
        options = ["-h", HOST, "-p", str(self.port), "-k", "", "-N", str(MAX_CONNECTIONS)]
        # The guard sends SIGQUIT, since SIGKILL would leave shared memory behind.
        self._server = Guarded([*self._command("postgres"), *options], self._log, "QUIT", **self._options)
        process = self._server.process
        await until(lambda: process.poll() is not None or self._is_ready(process.pid), "PostgreSQL to start")
        if process.returncode is not None:
            raise CannotContinue(
                f"PostgreSQL exited with status {process.returncode} as it started; see {self._log.name}."
            )

    def end(self, number: int) -> None:
        """SIGINT is a clean stop. After SIGQUIT or SIGKILL, the next start replays the log."""
        server, self._server = self._server, None
        if server:
            server.end(number)

    def recoveries(self) -> int:
        return self._log.read_bytes().count(b"automatic recovery in progress")

    def _create(self) -> None:
        options = ["--username=postgres", "--encoding=UTF8", "--no-locale", "--no-sync", "--auth=trust"]
        if self._password:
            (file := self.folder / "password").write_text(self._password)
            options[-1:] = ["--auth=scram-sha-256", f"--pwfile={file}"]
        if self._options["user"]:
            try:
                for path in (*self.folder.iterdir(), self.folder):
                    shutil.chown(path, ACCOUNT)
            except LookupError:
                raise SetupError(f"PostgreSQL does not run as root, and there is no user {ACCOUNT}.") from None
        command = [*self._command("initdb"), *options]
        done = subprocess.run(command, capture_output=True, text=True, start_new_session=True, **self._options)
        if done.returncode:
            advice = f"\nSet TMPDIR to a folder that the user {ACCOUNT} can enter." if self._options["user"] else ""
            raise SetupError(f"Cannot make a scratch PostgreSQL. {done.stderr.strip()}{advice}")

    def _command(self, program: str) -> list[str]:
        return [str(self._programs / program), "-D", str(self.data)]

    def _is_ready(self, pid: int) -> bool:
        """Read as pg_ctl does. A killed server leaves its own file behind, which also says ready."""
        with suppress(FileNotFoundError):
            words = (self.data / "postmaster.pid").read_text().split()
            return words[:1] + words[-1:] == [str(pid), "ready"]
        return False
