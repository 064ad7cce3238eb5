import time
from contextlib import closing

from raven_reliability.config.loading import Source
from raven_reliability.serving import cues, reloading, vitals
from raven_reliability.serving.halves import Half
from raven_reliability.serving.service import Service
from tests.harness.waiting import until


def obey_once_told(folder):
    """It obeys a cue only once a file of that name exists."""
    for _ in range(6000):
        vitals.show_life()
        if (folder / (cue := cues.current())).exists():
            vitals.confirm(cue)
        time.sleep(0.01)


def test_some_worker_serves_at_every_moment_of_a_switch(tmp_path, monkeypatch, settings):
    monkeypatch.setattr(reloading, "OVERLAP_SECONDS", 600)
    settings.SETTINGS_MODULE = "raven_reliability.settings"
    halves = {"workers": Half(lambda: obey_once_told(tmp_path), ())}
    with closing(Service(Source(""), settings.CONFIG, halves)) as service:
        old, new = service.current, service.prepare(Source(""), settings.CONFIG)
        (tmp_path / "serve").touch()
        until(lambda: (service.tend(), old.has_obeyed() and new.is_up)[1])
        (tmp_path / "serve").unlink()

        steps = reloading.switch(service, new)
        for _ in range(3):
            next(steps)
        assert (old.has_obeyed(), new.has_obeyed()) == (True, False)  # the old has had no other cue

        for cue in ("serve", "retire"):
            (tmp_path / cue).touch()
        until(lambda: next(steps, "done"))
