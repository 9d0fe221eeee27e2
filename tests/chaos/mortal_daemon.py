"""The real daemon, made to die by SIGKILL just before its Nth step. The product has no part in that.

A step is whatever another process could see: a commit, a change to a file, a signal, a new process.
Python's audit hooks and SQLite's trace tell of each. For every line on stdin a daemon is forked, which is
quicker than starting one. SIGUSR1 arms it with the number in the file `fuse`; `last-step` tells the end.
With `--coarse`, opening a file is no step.
"""

import os
import signal
import sqlite3
import sys
from pathlib import Path

from hydra_daemon.app import run_daemon
from hydra_daemon.base.paths import StateDir

STEPS = {"subprocess.Popen", "os.posix_spawn", "os.kill", "os.mkdir", "os.rename", "os.remove", "os.link"}
steps_left = None


def step(what):
    global steps_left
    if steps_left == 0:
        steps_left = None
        last_step.write_text(what)
        os.kill(os.getpid(), signal.SIGKILL)
    elif steps_left:
        steps_left -= 1


def audit(event, arguments):
    # A bare descriptor is one about to be written to, or that of a process that has just been started.
    writes = event == "open" and (isinstance(arguments[0], int) or arguments[2] & (os.O_WRONLY | os.O_RDWR))
    if (writes and "--coarse" not in sys.argv) or event in STEPS:
        step(f"{event} {arguments[:2]}")


def traced_connect(*arguments, connect=sqlite3.connect, **options):
    connection = connect(*arguments, **options)
    connection.set_trace_callback(lambda sql: step(sql) if sql == "COMMIT" else None)
    return connection


def arm(*_):
    global steps_left
    steps = fuse.read_text()
    steps_left = None
    fuse.unlink()
    steps_left = int(steps) if steps else None


fuse, last_step = Path("fuse").resolve(), Path("last-step").resolve()
sqlite3.connect = traced_connect
sys.addaudithook(audit)
signal.signal(signal.SIGUSR1, arm)
for _ in sys.stdin:
    if (pid := os.fork()) == 0:
        run_daemon(StateDir())
        os._exit(0)
    os.waitpid(pid, 0)
