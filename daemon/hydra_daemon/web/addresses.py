"""Checks a request's Host and Origin headers, so that no other site can use the port through a browser."""

import re

from websockets.http11 import Request

_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")  # Any port will do, since a tunnel may change it.


def is_local(request: Request) -> bool:
    """Returns whether the request names this machine, and comes from the page itself or from no page."""
    host, origins = _host_and_origins(request)
    return bool(_OWN_HOST.fullmatch(host)) and origins in ([], [f"http://{host}"])


def is_through_proxy(request: Request, outside_url: str) -> bool:
    """Returns whether the request came through the user's proxy at `outside_url`.

    A proxy may pass the browser's Host on, or give the daemon's. The Origin is always the browser's.
    """
    host, origins = _host_and_origins(request)
    outside = outside_url.removeprefix("https://")
    names = (outside, f"{outside}:443", re.sub(r":\d+$", "", outside))  # nginx's `$host` has no port.
    is_ours = host in names or bool(_OWN_HOST.fullmatch(host))
    return bool(outside_url) and is_ours and origins in ([], [outside_url])


def _host_and_origins(request: Request) -> tuple[str, list[str]]:
    """Returns the Host and the Origins in lower case. Several Hosts are joined, and so match nothing."""
    hosts, origins = ([each.lower() for each in request.headers.get_all(name)] for name in ("Host", "Origin"))
    return " ".join(hosts), origins
