"""Which proxy a call goes through. aiohttp's `trust_env` would send loopback there too, and read ~/.netrc."""

from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network

from yarl import URL

THIS_HOST = "localhost, 127.0.0.0/8, ::1, 0.0.0.0, ::"


def proxy_for(url: URL, proxies: Mapping[str, str]) -> URL | None:
    """`proxies` is what `urllib.request.getproxies` reads from the environment. Raises ValueError for a wrong one."""
    written = proxies.get("https" if url.scheme in ("https", "wss") else "http")
    direct = f"{THIS_HOST}, {proxies.get('no', '')}".lower().replace(",", " ").split()
    if not written or any(_covers(entry, url) for entry in direct):
        return None
    proxy = URL(written if "://" in written else f"http://{written}")
    if proxy.scheme not in ("http", "https") or not proxy.host:
        raise ValueError("not an HTTP proxy")
    return proxy


def _covers(entry: str, url: URL) -> bool:
    host = (url.raw_host or "").rstrip(".")
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    return entry == "*" or any(name.endswith(f".{entry.lstrip('*.')}") for name in (f".{host}", f".{host}:{url.port}"))
