"""Which names the port answers to."""

import re

from websockets.http11 import Request

_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")  # any port, for a tunnel's sake


def is_addressed_to_us(request: Request, outside_url: str) -> bool:
    """A proxy may pass the browser's Host on, or give the daemon's. The Origin is always the browser's."""
    hosts, origins = ([each.lower() for each in request.headers.get_all(name)] for name in ("Host", "Origin"))
    if len(hosts) != 1:
        return False
    if _OWN_HOST.fullmatch(hosts[0]):
        return origins in ([], [f"http://{hosts[0]}"]) or (bool(outside_url) and origins == [outside_url])
    outside = outside_url.removeprefix("https://")
    # nginx's `$host` leaves the port out.
    names = (outside, f"{outside}:443", re.sub(r":\d+$", "", outside))
    return bool(outside_url) and hosts[0] in names and origins in ([], [outside_url])
