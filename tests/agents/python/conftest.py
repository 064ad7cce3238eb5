from types import SimpleNamespace

import pytest

from tests.agents.python import unruly
from tests.fakes.agents import table


@pytest.fixture
def here(tmp_path, monkeypatch, settings):
    """A data directory for a worker in this process. It passes for a service in `tests.fakes.agents`."""
    monkeypatch.setenv("RAVEN_RELIABILITY_HOME", str(tmp_path))
    settings.HOME = tmp_path
    return SimpleNamespace(home=tmp_path)


@pytest.fixture
def python(configure, here):
    """Put a function of `unruly`, or any target, behind the channel `shop`, and a sound agent behind `other`."""

    def apply(function="plain", keys=""):
        target = function if "." in function else f"{unruly.__name__}.{function}"
        channels = [
            f'[channels.{channel}]\nkind = "pull"\nagent = "{agent}"\n'
            for channel, agent in (("shop", "assistant"), ("other", "sound"))
        ]
        configure(
            f'[agents.assistant]\nkind = "python"\ntarget = "{target}"\n{keys}\n{table("sound")}{"".join(channels)}'
        )

    return apply
