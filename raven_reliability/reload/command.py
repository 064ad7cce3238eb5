from argparse import ArgumentParser

from raven_reliability.config import home
from raven_reliability.errors import SetupError
from raven_reliability.serving import control


def main(argv: list[str]) -> int:
    ArgumentParser(
        prog="raven-reliability reload",
        description="Have the running service take up config.toml and its secret files, and wait until it has. "
        "No request is refused and no run is interrupted. A wrong file changes nothing.",
    ).parse_args(argv)
    if not reload_if_running():
        raise SetupError(f"No service is running on {home.location()}. Start it with `raven-reliability serve`.")
    print("Reloaded.")
    return 0


def reload_if_running() -> bool:
    reloaded = False
    try:
        for refusal in control.ask_each(home.location()):
            if refusal:
                raise SetupError(
                    f"{refusal}\nAnother `serve` of this data directory did reload." if reloaded else refusal
                )
            reloaded = True
    except FileNotFoundError:
        pass
    except OSError as error:
        raise SetupError(f"Cannot use {home.location()}: {error.strerror}. Run this as the service's user.") from None
    return reloaded
