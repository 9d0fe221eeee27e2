"""Which names the port answers to."""

import re

from websockets.http11 import Request

_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")  # any port, for a tunnel's sake


def is_local(request: Request) -> bool:
    host, origins = _claims(request)
    return bool(_OWN_HOST.fullmatch(host)) and origins in ([], [f"http://{host}"])


def is_through_proxy(request: Request, outside_url: str) -> bool:
    """A proxy may pass the browser's Host on, or give the daemon's. The Origin is always the browser's."""
    host, origins = _claims(request)
    outside = outside_url.removeprefix("https://")
    names = (outside, f"{outside}:443", re.sub(r":\d+$", "", outside))  # nginx's `$host` has no port
    is_ours = host in names or bool(_OWN_HOST.fullmatch(host))
    return bool(outside_url) and is_ours and origins in ([], [outside_url])


def _claims(request: Request) -> tuple[str, list[str]]:
    """Several Hosts are joined, and so match nothing."""
    hosts, origins = ([each.lower() for each in request.headers.get_all(name)] for name in ("Host", "Origin"))
    return " ".join(hosts), origins
