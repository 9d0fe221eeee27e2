"""Starts real daemons by forking one process that has their imports done, which are most of a start.

Run as a script it is that process: for each line on stdin, an environment as JSON, it forks a daemon and
prints its pid. `hydra.cli("up")`, and any command that finds no daemon, still start one as users do.
"""

import json
import os
import signal
import subprocess
import sys

import psutil


class ForkServer:
    def __init__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen([sys.executable, "-P", __file__], env={}, text=True, **pipes)

    def start_daemon(self, environment):
        print(json.dumps(environment), file=self._process.stdin, flush=True)
        return psutil.Process(int(self._process.stdout.readline()))

    def close(self):
        self._process.communicate()


def _serve():
    from hydra_daemon.agents.environment import daemon_environment
    from hydra_daemon.app import run_daemon
    from hydra_daemon.base.paths import StateDir

    def become_daemon(environment):
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        nowhere = os.open(os.devnull, os.O_RDWR)
        for descriptor in (0, 1):
            os.dup2(nowhere, descriptor)
        _replace_environment(environment)
        _replace_environment(daemon_environment(StateDir()))
        run_daemon(StateDir())

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that an ended daemon leaves no zombie
    for line in sys.stdin:
        if (pid := os.fork()) == 0:
            return become_daemon(json.loads(line))
        print(pid, flush=True)
    return None


def _replace_environment(environment):
    os.environ.clear()
    os.environ.update(environment)


if __name__ == "__main__":
    _serve()
