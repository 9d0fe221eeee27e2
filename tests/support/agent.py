"""A scripted agent that is its own bridge. It logs what it sees to `<name>.log` in its directory.

--acks         acknowledge each notification once it is logged
--ignore-hup   outlive the pane
SIGUSR1        drop the connection, and reconnect
SIGUSR2        drop the connection and stay away, until SIGUSR1
"""

import json
import os
import signal
import socket
import sys
import time
from contextlib import suppress

link = None
away = False


def log(**entry):
    with open(f"{os.environ['HYDRA_SESSION_NAME']}.log", "a") as file:
        file.write(json.dumps({"life": int(os.environ["HYDRA_LIFE"]), "pid": os.getpid(), **entry}) + "\n")


def send(**frame):
    link.sendall(json.dumps(frame).encode() + b"\n")


def drop(number, _):
    global away
    away = number == signal.SIGUSR2
    with suppress(OSError, AttributeError):
        link.shutdown(socket.SHUT_RDWR)


def converse():
    acks = "--acks" in sys.argv
    link.connect(os.environ["DAEMON_SOCK"])
    identity = {
        "sessionId": os.environ["HYDRA_SESSION_ID"],
        "sessionToken": os.environ["HYDRA_SESSION_TOKEN"],
    }
    send(type="register", pid=os.getpid(), acks=acks, **identity)
    with link.makefile("rb") as lines:
        for line in lines:
            if line.endswith(b"\n") and (frame := json.loads(line))["type"] == "notification":
                log(**frame)
                if acks and frame["meta"].get("message_id"):
                    send(type="ack", messageId=frame["meta"]["message_id"])


signal.signal(signal.SIGUSR1, drop)
signal.signal(signal.SIGUSR2, drop)
if "--ignore-hup" in sys.argv:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
log(type="start", argv=sys.argv[1:])
print("scripted agent, life", os.environ["HYDRA_LIFE"], flush=True)
while True:
    if not away:
        with suppress(OSError), socket.socket(socket.AF_UNIX) as link:
            converse()
    time.sleep(0.05)
