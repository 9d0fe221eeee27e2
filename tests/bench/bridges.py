"""Delivery to connected sessions, and the cost of the bundled bridge."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median, quantiles

import psutil

from bench.measures import Row, against, medians
from bench.supervisors import HydraDaemon
from hydra_daemon.agents.claude.launching import BUNDLED_BRIDGE
from hydra_daemon.base.connection import UnixTransport

_DELIVERIES = 3000
_HANDSHAKE = (
    '{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25"}}\n'
    '{"jsonrpc":"2.0","id":2,"method":"tools/list"}\n'
)


def delivery(peers: Path) -> Iterator[Row]:
    with HydraDaemon(peers, 100) as hydra, ExitStack() as stack:
        hydra.time_to_start()
        path, bridges = str(hydra.box.state.socket), []
        for session in hydra.box.request("list"):
            bridge = UnixTransport(path)
            stack.callback(bridge.close)
            bridge.send({"type": "register", "sessionId": session["sessionId"]})
            assert bridge.receive()["type"] == "registered"
            bridges.append((session["name"], bridge))
        control = UnixTransport(path)
        stack.callback(control.close)
        samples = []
        for number in range(_DELIVERIES):
            name, bridge = bridges[number % len(bridges)]
            params = {"session": name, "message": f"message {number}"}
            began = time.perf_counter()
            control.send({"type": "cli", "id": str(number), "command": "deliver", "params": params})
            assert bridge.receive()["content"] == params["message"]
            samples.append((time.perf_counter() - began) * 1000)
            assert control.receive()["ok"]
    basis = f"10 ms (the median is {median(samples):.2f})"
    yield Row("`deliver` to the bridge at 100, p99", quantiles(samples, n=100)[-1], "ms", 10, basis, 10)


def bridge(peers: Path) -> Iterator[Row]:
    memory = {}

    def ready(name: str, command: list[str], request: str, answers: int) -> float:
        began = time.perf_counter()
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env
        ) as process:
            assert process.stdin
            assert process.stdout
            process.stdin.write(request)
            process.stdin.flush()
            last = [process.stdout.readline() for _ in range(answers)][-1]
            took = time.perf_counter() - began
            assert not request or json.loads(last)["result"]["tools"]
            memory[name] = psutil.Process(process.pid).memory_info().rss / 2**20
        return took

    with HydraDaemon(peers, 0) as hydra:
        env = hydra.box.env
        sdk = [sys.executable, "-c", "import mcp, sys; print(flush=True); sys.stdin.read()"]
        timers = {
            "hydra": partial(ready, "hydra", list(BUNDLED_BRIDGE), _HANDSHAKE, 2),
            "import mcp": partial(ready, "import mcp", sdk, "", 1),
        }
        yield against("the bridge, to its list of tools", "ms", medians(timers, rounds=11), "import mcp", 0.1)
        yield against("the bridge's resident memory", "MiB", memory, "import mcp", 0.25)
