"""What the process table holds once things are quiet: nothing missing, and nothing left over."""

import os
import time
from contextlib import suppress

import psutil

from soak import checker
from soak.evidence import read_lines
from soak.world import PATIENCE


def settle(world, breach, complaints):
    """Waits until there are no complaints. Those that stay the same for too long are breaches."""
    previous, deadline = None, time.monotonic() + PATIENCE
    while (present := complaints()) and time.monotonic() < deadline:
        if previous is None or len(present) < len(previous):
            previous, deadline = present, time.monotonic() + PATIENCE / 3
        time.sleep(0.2)
    for complaint in present:
        world.found(breach, complaint)


def await_agents(world):
    def missing():
        shown = {each["sessionId"]: (each["state"], each["bridge"]) for each in world.ask("list", ended=True)}
        return [
            f"{session} is {shown[session]}, and its agent is {world.agent_of(session)}"
            for session in world.sessions
            if shown[session] != ("running", "connected") or not world.agent_of(session)
        ]

    settle(world, checker.STRANDED, missing)


def await_messages(world):
    """The checker counts those that never come."""

    def unseen():
        seen = {entry.get("text") for session in world.sessions for entry in world.log_of(session)}
        return [text for texts in world.diary.messages.values() for text in texts if text not in seen]

    stalled_since, fewest = time.monotonic(), len(unseen())
    while fewest and time.monotonic() < stalled_since + PATIENCE / 6:
        time.sleep(0.5)
        if (left := len(unseen())) < fewest:
            stalled_since, fewest = time.monotonic(), left


def check_processes(world):
    """The daemon, one tmux server, and for each session a loop with its helpers, an agent and its child."""

    def strays():
        daemon, server = psutil.Process(world.daemon.pid), world.tmux_server()
        expected = {daemon.pid, server and server.pid}
        for session in filter(world.agent_of, world.sessions):
            with suppress(psutil.Error, OSError, AttributeError):
                agent, records = (
                    world.agent_of(session),
                    read_lines(world.hydra.state.sessions / session / "ledger"),
                )
                start = [record for record in records if record["record"] == "start"][-1]
                holder = psutil.Process(start["pid"]).ppid()
                expected |= {os.getsid(agent.pid), holder, start["keeper"], start["pid"], agent.pid}
                expected |= {child.pid for child in agent.children()}
        present = {*world.hydra.processes(), *daemon.children()}  # a zombie has no environment to go by
        return _described(process for process in present if process.pid not in expected)

    settle(world, checker.LEAKED_PROCESSES, strays)


def check_nothing_is_left(world):
    settle(world, checker.LEAKED_PROCESSES, lambda: _described(world.hydra.processes()))


def descriptors(world):
    """How many each long-lived process has open."""
    holders = {"the daemon": psutil.Process(world.daemon.pid), "tmux": world.tmux_server()}
    for session in world.sessions:
        if agent := world.agent_of(session):
            holders[f"the loop of {session}"] = psutil.Process(os.getsid(agent.pid))
    return {name: process.num_fds() for name, process in holders.items() if process}


def fewest_descriptors(world):
    """Over a few looks, since a probe or a client opens some for a moment."""
    looks = []
    for _ in range(10):
        looks.append(descriptors(world))
        time.sleep(0.05)
    return {name: min(look[name] for look in looks) for name in looks[0]}


def check_descriptors(world, at_first):
    def excess():
        return [
            f"{name} has {count} descriptors, and had {at_first[name]} for the same sessions at first"
            for name, count in descriptors(world).items()
            if count > at_first[name]
        ]

    settle(world, checker.LEAKED_DESCRIPTORS, excess)


def _described(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            words = " ".join(process.as_dict(["cmdline"])["cmdline"] or [process.name()])
            found.append(f"pid {process.pid} ({process.status()}): {words[:200]}")
    return found
