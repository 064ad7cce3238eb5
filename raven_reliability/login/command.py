import asyncio
import json
import os
from argparse import ArgumentParser
from pathlib import Path

from aiohttp import ClientError

from outbox.base.http import open_session
from raven_reliability.channels.answers import Refusal
from raven_reliability.channels.weixin import Weixin
from raven_reliability.channels.weixin.pairing import Paired, pair
from raven_reliability.config import home, loading
from raven_reliability.errors import SetupError
from raven_reliability.init.console import Console
from raven_reliability.reload.command import reload_if_running


class Terminal(Console):
    def ask(self, words: str, *, hidden: bool = False) -> str:
        try:
            return input(words).strip()
        except EOFError:
            raise SetupError("\nWeixin asks for a number that the phone shows. Run this in a terminal.") from None


def main(argv: list[str]) -> int:
    parser = ArgumentParser(
        prog="raven-reliability login",
        description="Log a Weixin channel in, by a QR code. The token is saved in the file that the channel's "
        "bot_token names, and a running service takes it up.",
    )
    parser.add_argument("channel", nargs="?", help="its name in config.toml, if there are several")
    wanted, config_path = parser.parse_args(argv).channel, home.location() / "config.toml"
    name, channel = _choose(config_path, wanted)
    path = _token_file(name, channel, config_path)
    paired = asyncio.run(_pair(channel))
    try:
        home.replace(path, paired.login.written(channel.api_url) + "\n")
    except OSError as error:
        raise SetupError(f"Cannot save the token in {path}: {error.strerror}.") from None
    print(f"Logged in. The token is in {path}.")
    _introduce(name, channel, paired.person)
    if channel.allow_from:  # no service would take the file without
        _reload()
    return 0


def _choose(config_path: Path, wanted: str | None) -> tuple[str, Weixin]:
    channels = {name: one for name, one in loading.load(config_path).channels.items() if isinstance(one, Weixin)}
    if not channels:
        raise SetupError(f'{config_path} has no channel with kind = "weixin". Add one first.')
    if (name := wanted or " ".join(channels)) not in channels:
        raise SetupError(f"Name a Weixin channel: {', '.join(channels)}.")
    return name, channels[name]


def _token_file(name: str, channel: Weixin, config_path: Path) -> Path:
    """Checked before the scan, which may end the login that is in use."""
    if not channel.bot_token.file:
        raise SetupError(f'{config_path}: channels.{name}.bot_token: must name a file, as {{ file = "{name}-token" }}')
    path = Path(os.path.realpath(channel.bot_token.file))
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        usable = os.access(path.parent, os.W_OK | os.X_OK) and (path.is_file() or not path.exists())
    except OSError:
        usable = False
    if not usable:
        raise SetupError(f"Cannot write {path}. Run this as the service's user, or name another file in bot_token.")
    return path


async def _pair(channel: Weixin) -> Paired:
    try:
        async with open_session() as http:
            return await pair(http, channel.api_url, Terminal(asks=True))
    except Refusal as refusal:
        raise SetupError(f"Weixin refused the login ({refusal.code}). Check api_url, or try later.") from None
    except (ClientError, OSError) as error:
        raise SetupError(f"Weixin cannot be reached ({type(error).__name__}). Check api_url, and any proxy.") from None


def _introduce(name: str, channel: Weixin, person: str) -> None:
    if person and channel.allows(person):
        print(f"Your id is {_printable(person)}, which allow_from admits.")
    elif person:
        print(f"The bot does not answer you yet. Put your id in [channels.{name}], then reload or start the service:")
        print(f"  allow_from = {json.dumps([*channel.allow_from, person])}")


def _reload() -> None:
    try:
        running = reload_if_running()
    except SetupError as error:
        raise SetupError(f"{error}\nThe login is saved. Mend that, and run `raven-reliability reload`.") from None
    print("The running service has taken it up." if running else "Start the service with `raven-reliability serve`.")


def _printable(words: str) -> str:
    return "".join(filter(str.isprintable, words))
