"""Sends one notification through Apprise, in a process of its own.

That way the daemon never carries Apprise's memory, and can kill a send that hangs. The daemon runs COMMAND
with a `request` on stdin, and the process prints one line for each problem. The URLs are secrets, so they
are never arguments, and a problem names a URL only by its place in the list.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

COMMAND = (sys.executable, "-I", "-m", "hydra_daemon.host.apprise_sender")
TIME_TO_SEND = 30


def request(urls: str, title: str | None, body: str = "") -> bytes:
    """Returns the process's input. Without a title, the URLs are only checked."""
    return json.dumps({"urls": urls, "title": title, "body": body}).encode()


def problems(code: int | None, output: str) -> list[str]:
    """Returns what went wrong, from the process's stdout and its exit code, which is None after a timeout.

    Its stderr is never shown, since that may quote a URL.
    """
    if code is None:
        return [f"an endpoint did not answer within {TIME_TO_SEND}s"]
    return output.splitlines() if code == 0 else [f"Apprise failed with exit code {code}"]


def _send(urls: str, title: str | None, body: str) -> list[str]:
    try:
        import apprise
    except ImportError:
        return ["Apprise is not installed (it comes with Hydra's extra `notify`)"]

    def attempt(number: int, services: Any) -> str | None:
        if not services:
            return f"URL {number} is not one that Apprise knows"
        # A service refuses text over its limit, which by default Apprise does not cut.
        for service in services:
            if service.overflow_mode == apprise.OverflowMode.UPSTREAM:
                service.overflow_mode = apprise.OverflowMode.TRUNCATE
        if title is None or services.notify(title=title, body=body, body_format=apprise.NotifyFormat.TEXT):
            return None
        return f"URL {number} ({services[0].service_name}) did not take the notification"

    each = [apprise.Apprise(url) for url in urls.split()]
    with ThreadPoolExecutor(len(each)) as pool:
        return list(filter(None, pool.map(attempt, range(1, len(each) + 1), each)))


if __name__ == "__main__":
    for problem in _send(**json.load(sys.stdin)):
        print(problem)
