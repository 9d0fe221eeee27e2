"""The soak's agent, which is its own bridge and the witness of what is done to it.

    agent.py TEMPER SOAK_PID FOLDER

It answers each message, takes its turns, and writes all that it sees to `<session id>.log` in FOLDER.
As the builder of a task it also does what `<task>.json` there says.
The temper is how it takes a HUP or TERM: `prompt`, `slow`, or `stubborn` (only the soak's own TERM ends it).
"""

import fcntl
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

ORDERS = {
    order: signal.SIGRTMIN + number
    for number, order in enumerate(("self_exit", "crashed", "finished", "kill 0", "drop", "double", "flap"))
}
LAST_REVIEW = 9


class Agent:
    def __init__(self, temper, soak_pid, folder):
        self.temper, self.soak_pid, self.folder = temper, soak_pid, Path(folder)
        is_for_a_task = "HYDRA_TASK_WORKSPACE" in os.environ
        self.task = os.environ["HYDRA_SESSION_NAME"].partition("-")[0] if is_for_a_task else None
        self.session = os.environ["HYDRA_SESSION_ID"]
        self.shown = int(os.environ["HYDRA_AGENT_PID"])
        """Its own pid, or that of the launcher that it is behind."""
        self.calls = {}
        """Those without a result yet. They are sent again, under the same ids, on each new connection."""
        self.link = None
        self.deaf_link = None
        self.away_until = 0
        self.sending, self.building = threading.Lock(), threading.Lock()
        self.turns_built = set()

    def log(self, kind, **entry):
        entry.update(kind=kind, life=int(os.environ["HYDRA_LIFE"]), pid=os.getpid(), at=time.time())
        entry.update({"task": self.task} if self.task else {})
        descriptor = os.open(self.folder / f"{self.session}.log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(descriptor, f"\n{json.dumps(entry)}\n".encode())
        os.close(descriptor)

    def live(self):
        inherited = [n for n in range(256) if os.path.lexists(f"/proc/self/fd/{n}")]
        os.posix_spawnp("sleep", ["sleep", "86400"], os.environ, setsid=True)  # for Hydra to sweep up
        awaited = {signal.SIGHUP, signal.SIGTERM, *ORDERS.values()}
        signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
        self.log("start", loop=os.getsid(0), shown=self.shown, alone=self.is_alone(), descriptors=inherited)
        in_background(self.stay_connected)
        while True:
            # After a STOP and a CONT, Python can return a result that holds no signal.
            if (got := signal.sigwaitinfo(awaited)).si_signo in awaited:
                self.take_signal(got.si_signo, got.si_pid)

    def is_alone(self):
        """The kernel frees the lock at its holder's death, so no overlap is too short to be seen."""
        try:
            fcntl.flock(
                os.open(self.folder / f"{self.session}.lock", os.O_WRONLY | os.O_CREAT),
                fcntl.LOCK_EX | fcntl.LOCK_NB,
            )
        except BlockingIOError:
            return False
        return True

    def take_signal(self, number, sender):
        if number in ORDERS.values():
            return self.obey(next(order for order in ORDERS if ORDERS[order] == number))
        self.log("signal", name=signal.Signals(number).name, from_soak=sender == self.soak_pid)
        if self.temper != "stubborn" or sender == self.soak_pid:
            time.sleep(0.4 if self.temper == "slow" else 0)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
            signal.raise_signal(number)
        return None

    def obey(self, order):
        if order == "drop":
            in_background(self.drop)
        elif order in ("double", "flap"):
            in_background(self.rival, 1 if order == "double" else 8)
        elif order == "kill 0":
            self.log("exit", cause="finished" if self.shown == os.getpid() else "signalled")
            os.kill(0, signal.SIGTERM)  # which this process has blocked
            os._exit(0)
        else:
            self.log("exit", cause=order)
            if order == "self_exit":
                with open(os.environ["HYDRA_DEBUG_LOG"], "a") as debug_log:
                    debug_log.write("[uds-messaging] Shutting down\n")
            os._exit(3 if order == "crashed" else 0)

    def drop(self):
        """Loses what is in flight, and every other time stays away for longer than the daemon waits."""
        link = self.deaf_link = self.link
        time.sleep(0.7)
        self.away_until = time.monotonic() + (2 if os.urandom(1)[0] % 2 else 0)
        with suppress(OSError, AttributeError):
            link.shutdown(socket.SHUT_RDWR)

    def rival(self, rounds):
        for _ in range(rounds):
            self.converse(patience=0.2)

    def stay_connected(self):
        while True:
            if time.monotonic() > self.away_until:
                self.converse()
            time.sleep(0.1)

    def converse(self, patience=None):
        with suppress(OSError), socket.socket(socket.AF_UNIX) as link:
            link.settimeout(patience)
            link.connect(os.environ["DAEMON_SOCK"])
            identity = {"sessionId": self.session, "sessionToken": os.environ["HYDRA_SESSION_TOKEN"]}
            self.send(link, type="register", pid=os.getpid(), acks=True, **identity)
            with link.makefile("rb") as lines:
                for line in lines:
                    if line.endswith(b"\n") and link is not self.deaf_link:
                        self.take_frame(link, json.loads(line))

    def take_frame(self, link, frame):
        if frame["type"] == "registered":
            self.link = link
            for call in list(self.calls.values()):
                self.send(link, **call)
        elif frame["type"] == "tool_result" and (call := self.calls.pop(frame["id"], None)):
            result = frame["content"][0]["text"]
            self.log(call["name"], args=call["args"], ok=not frame.get("isError"), result=result)
        elif frame["type"] == "notification" and (message_id := frame["meta"].get("message_id")):
            is_turn = "turn" in frame["meta"]
            self.log("message", id=message_id, text=frame["content"][:100], **_returned(frame["content"]))
            if is_turn:
                in_background(self.take_turn, frame["meta"])
            elif frame["content"].startswith("soak "):
                self.call("reply", text=f"re {message_id} {os.urandom(6).hex()}")
            self.send(link, type="ack", messageId=message_id)

    def take_turn(self, meta):
        turn = int(meta["turn"])
        self.log("turn", run=meta["run_id"], turn=turn)
        if self.task and meta["phase"] == "implementing":
            with self.building:
                if turn not in self.turns_built:
                    self.turns_built.add(turn)
                    self.build(meta["run_id"], turn)
        time.sleep(0.3)
        verdict = {"verdict": "approve" if turn >= LAST_REVIEW or self.task else "request_changes"}
        content = f"{meta['run_id']} {turn} {os.urandom(6).hex()}"
        self.call("advance", content=content, turn=turn, **(verdict if meta.get("verdicts") else {}))

    def build(self, run_id, turn):
        """Each change is whole or not made, and can be made again, since a life may end anywhere."""
        name, token = self.task, os.urandom(4).hex()
        orders = json.loads((self.folder / f"{name}.json").read_text())
        found = [path.name for path in Path("tasks").glob("*")]
        self.rewrite(Path("tasks", name), lambda lines: [*lines, token])
        self.log("work", run=run_id, token=token, found=found)
        if orders["shares"] is not None:
            shared = Path("shared", str(orders["shares"]))  # its lines are names, or a conflict's markers
            self.rewrite(shared, lambda lines: dict.fromkeys(filter(str.isalnum, (*lines, name))))
        steps = {path.name.partition("-")[2]: path for path in Path("steps").glob("*")}
        taken = [int(path.name.partition("-")[0]) for task, path in steps.items() if task != name]
        if orders["takes_a_step"] and name not in steps:
            self.rewrite(Path("steps", f"{max(taken, default=0) + 1}-{name}"), lambda _: [name])
        elif name in steps and int(steps[name].name.partition("-")[0]) in taken:
            steps[name].rename(f"steps/{max(taken) + 1}-{name}")
        if orders["hides"]:  # Its worktree passes the check at once, and a clone only after the second turn.
            self.rewrite(Path("needs", name), lambda _: [f"{'ignored' if turn == 1 else 'helpers'}/{name}"])
            self.rewrite(Path("ignored" if turn == 1 else "helpers", name), lambda _: [name])
        if orders["hopeless"] or turn <= orders["failures"]:
            self.rewrite(Path("broken", name), lambda _: [name])
        else:
            Path("broken", name).unlink(missing_ok=True)
        if orders["amends"]:
            self.amend()
        time.sleep(orders["pace"])

    def amend(self):
        """It amends whatever is at HEAD, which may be the commit that its task began from."""
        git = "git -c user.name=Agent -c user.email=agent@example.invalid"
        script = f"{git} add --all && {git} commit --quiet --amend --allow-empty --no-edit"
        subprocess.run(["sh", "-c", script], capture_output=True, start_new_session=True)

    def rewrite(self, path, change):
        path.parent.mkdir(exist_ok=True)
        lines = change(path.read_text().splitlines() if path.exists() else [])
        (draft := self.folder / f"{self.session}.draft").write_text("".join(f"{line}\n" for line in lines))
        draft.replace(path)

    def call(self, name, **args):
        call = {"type": "tool_call", "id": os.urandom(8).hex(), "name": name, "args": args}
        self.log("call", name=name, args=args)
        self.calls[call["id"]] = call
        with suppress(OSError):
            self.send(self.link, **call)

    def send(self, link, **frame):
        with self.sending:
            link.sendall(json.dumps(frame).encode() + b"\n")


def _returned(text):
    if "The work could not be landed." not in text:
        return {}
    return {"returned": "a conflict" if "conflicts with" in text else "a failed check"}


def in_background(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


if __name__ == "__main__":
    Agent(sys.argv[1], int(sys.argv[2]), sys.argv[3]).live()
