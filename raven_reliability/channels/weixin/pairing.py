"""Log in: show a QR code, and wait until someone scans it with Weixin and confirms."""

import asyncio
from dataclasses import dataclass

from aiohttp import ClientError, ClientSession
from yarl import URL

from raven_reliability.channels.answers import Refusal
from raven_reliability.channels.chat import Screen
from raven_reliability.channels.weixin.api import APP_HEADERS, Json, Login, read_answer
from raven_reliability.errors import SetupError

BOT_TYPE = "3"
MOST_CODES = 3
CODE_SECONDS = 300  # after which we take it for expired, whatever iLink says
CALL_SECONDS = 45  # asking for its status is a long poll
BETWEEN_POLLS_SECONDS = 1


@dataclass(frozen=True)
class Paired:
    login: Login
    person: str  # the id of whoever scanned the code


async def pair(http: ClientSession, api_url: str, screen: Screen) -> Paired:
    api_url = api_url.rstrip("/")
    for number in range(MOST_CODES):
        code = await _get(http, api_url, "get_bot_qrcode", bot_type=BOT_TYPE)
        if not code.get("qrcode"):
            raise SetupError("Weixin gave no QR code. Check api_url.")
        if number:
            screen.say("That code has expired. Here is another.")
        screen.show_code(str(code.get("qrcode_img_content") or code["qrcode"]))
        if paired := await _wait_for_scan(http, api_url, str(code["qrcode"]), screen):
            return paired
    raise SetupError("No code was confirmed in time, so nothing has changed.")


async def _wait_for_scan(http: ClientSession, server: str, code: str, screen: Screen) -> Paired | None:
    api_url, digits, scanned, loop = server, "", False, asyncio.get_running_loop()
    ends_at = loop.time() + CODE_SECONDS
    while loop.time() < ends_at:
        answer = await _status(http, server, code, digits)
        match answer.get("status"):
            case "confirmed":
                return _paired(answer, api_url)
            case "expired":
                return None
            case "scaned":
                if not scanned:
                    screen.say("Scanned. Now confirm on the phone.")
                scanned, digits = True, ""
            case "scaned_but_redirect":
                server = _named_server(answer.get("redirect_host"), server)
            case "need_verifycode":
                digits = screen.ask("That is not it. Try again: " if digits else "Type the number on the phone: ")
            case "verify_code_blocked":
                raise SetupError("The number was wrong too often. Try again later.")
            case "binded_redirect":
                raise SetupError("Weixin says that this bot is logged in already, and gave no new token.")
        await asyncio.sleep(BETWEEN_POLLS_SECONDS)
    return None


async def _status(http: ClientSession, server: str, code: str, digits: str) -> Json:
    """A blip must not cost a scan that is half done."""
    try:
        return await _get(http, server, "get_qrcode_status", qrcode=code, verify_code=digits)
    except Refusal as refusal:
        if refusal.outcome.outcome not in ("retry", "unknown"):
            raise
    except (ClientError, OSError):
        pass
    return {}


async def _get(http: ClientSession, server: str, method: str, **query: str) -> Json:
    url = URL(f"{server}/ilink/bot/{method}").with_query({key: value for key, value in query.items() if value})
    async with asyncio.timeout(CALL_SECONDS), http.get(url, headers=APP_HEADERS, allow_redirects=False) as response:
        return await read_answer(response)


def _paired(answer: Json, api_url: str) -> Paired:
    token = answer.get("bot_token")
    if not (isinstance(token, str) and token and all("!" <= character <= "~" for character in token)):
        raise SetupError("Weixin confirmed the login, but gave no token that can be used. Try again.")
    return Paired(Login(token, _named_server(answer.get("baseurl"), api_url)), str(answer.get("ilink_user_id") or ""))


def _named_server(named: object, current: str) -> str:
    """A host or a whole address. A token that came over TLS never goes anywhere without."""
    if not named:
        return current
    scheme = URL(current).scheme
    try:
        url = URL(str(named) if "://" in str(named) else f"{scheme}://{named}")
    except ValueError:
        url = URL()
    if url.scheme not in (scheme, "https") or not url.host:
        raise SetupError("Weixin named a server that cannot be used, so nothing has changed.")
    return str(url).rstrip("/")
