import getpass
import re
import sys
import tomllib

import pytest

from raven_reliability.config import loading
from raven_reliability.errors import SetupError
from raven_reliability.init import command, owner
from raven_reliability.init.console import Console


class Init:
    """Runs `init` in this process. Every address must be given, so that no suggested one is ever called."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.path, self.shown = folder, folder / "config.toml", ""
        self.on_code = None
        self._answers, self._monkeypatch = [], monkeypatch
        monkeypatch.setattr("builtins.input", lambda question="": self._answer(question, hidden=False))
        monkeypatch.setattr(getpass, "getpass", lambda question: self._answer(question, hidden=True))
        monkeypatch.setattr(Console, "say", lambda _, words: self._show(words))

    def __call__(self, flags="", answers=None):
        """Each of `answers` is part of a question, and what is typed or raised. With none, there is no terminal."""
        self._answers, self.shown = list(answers or ()), ""
        self._monkeypatch.setattr(sys.stdin, "isatty", lambda: answers is not None)
        assert command.main(["--wait", "60", *flags.split()]) == 0
        assert not self._answers, self.shown
        return loading.load(self.path)

    def refusal(self, *arguments):
        before = self.files()
        with pytest.raises(SetupError) as refusal:
            self(*arguments)
        assert self.files() == before
        return f"{self.shown}{refusal.value}"

    def files(self):
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}

    @property
    def written(self):
        return tomllib.loads(self.path.read_text())

    def _answer(self, question, hidden):
        assert self._answers, f"{self.shown}{question}"
        expected, answer = self._answers.pop(0)
        assert expected in question, f"{self.shown}{question}"
        answer = answer() if callable(answer) else answer
        if isinstance(answer, BaseException):
            raise answer
        self.shown += f"{question}{'' if hidden else answer}\n"
        return answer

    def _show(self, words):
        self.shown += f"{words}\n"
        if code := re.search(r"hello \d+", words):
            self.on_code(code[0])


@pytest.fixture
def init(tmp_path, monkeypatch):
    monkeypatch.setenv("RAVEN_RELIABILITY_HOME", str(tmp_path / "data"))
    monkeypatch.setattr(owner, "IDLE_SECONDS", 0.01)
    return Init(tmp_path / "data", monkeypatch)
