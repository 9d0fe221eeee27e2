import argparse
import os
import platform
from pathlib import Path

from bench import backlogs, bridges, claude, history, page, peers, scale
from support.isolation import isolate
from support.network import links_beyond_loopback

PARTS = {
    "starting": peers.starting,
    "running": peers.running,
    "delivery": bridges.delivery,
    "bridge": bridges.bridge,
    "claude": claude.resuming,
    "memory": claude.memory,
    "questions": claude.answering,
    "pings": history.pings,
    "history": history.listings,
    "scale": scale.growth,
    "nights": backlogs.nights,
    "boards": backlogs.boards,
    "page": page.board,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench", description="Prints a Markdown table; exits 1 on a miss.")
    parser.add_argument("--peers", type=Path, required=True, help="where pm2 and supervisor are installed")
    parser.add_argument("--claude", type=Path, required=True, help="the directory of the tests' own `claude`")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    if links_beyond_loopback():
        parser.error("it must not reach the network; use `make bench`")
    isolate()

    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
    print("| measure | Hydra | at most | ratio | |\n|---|---|---|---|---|", flush=True)
    misses = 0
    for part in arguments.only:
        for row in PARTS[part](
            (arguments.claude if part in ("claude", "memory", "questions") else arguments.peers).resolve()
        ):
            print(row, flush=True)
            misses += not row.holds
    return min(misses, 1)


raise SystemExit(main())
