"""Outside clients of the daemon and of the bundled bridge, sharing no code with either."""

import itertools
import json
import os
import queue
import socket
import subprocess
import sys
import threading
from contextlib import suppress

import psutil
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from support.hydra import PATIENCE, eventually

BRIDGE = [sys.executable, "-I", "-m", "hydra_daemon", "bridge"]
_ids = itertools.count(1)


class Closed(Exception):
    pass


class Peer:
    """One connection. Frames that `expect` passes over are kept for a later one."""

    def __init__(self, hydra, transport, url=None):
        self.backlog = []
        self.websocket = self.socket = None
        if transport == "unix":
            self.socket = socket.socket(socket.AF_UNIX)
            self.socket.settimeout(PATIENCE)
            self.socket.connect(str(hydra.state.socket))
            self._lines = self.socket.makefile("rb")
        else:
            headers = {"Authorization": f"Bearer {hydra.state.token.read_text()}"}
            options = {"max_size": None, "proxy": None, "ping_interval": None, "close_timeout": 0.2}
            self.websocket = connect(url, additional_headers=headers, **options).__enter__()

    def write(self, data):
        try:
            self.socket.sendall(data + b"\n") if self.socket else self.websocket.send(data, text=True)
        except (ConnectionError, ConnectionClosed) as error:
            raise Closed(str(error)) from None

    def send(self, **frame):
        self.write(json.dumps(frame).encode())

    def read(self):
        try:
            data = self._lines.readline() if self.socket else self.websocket.recv(PATIENCE).encode() + b"\n"
        except (ConnectionError, ConnectionClosed) as error:
            raise Closed(str(error)) from None
        if not data.endswith(b"\n"):
            raise Closed("end of stream")
        assert data.isascii()
        return json.loads(data)

    def expect(self, kind, **fields):
        wanted = {"type": kind, **fields}.items()
        for index, frame in enumerate(self.backlog):
            if wanted <= frame.items():
                return self.backlog.pop(index)
        while not wanted <= (frame := self.read()).items():
            self.backlog.append(frame)
        return frame

    def last_words(self):
        """Reads to the end, which must come, and returns all that was said on the way."""
        try:
            while True:
                self.backlog.append(self.read())
        except Closed as end:
            return f"{json.dumps(self.backlog)} {end}"

    def respond(self, command, /, **params):
        self.send(type="cli", id=(request := next(_ids)), command=command, params=params)
        return self.expect("cli-response", id=request)

    def request(self, command, /, **params):
        response = self.respond(command, **params)
        assert response["ok"], response
        return response["data"]

    def refusal(self, command, /, **params):
        response = self.respond(command, **params)
        assert not response["ok"], response
        return response["error"]

    def register(self, session_id, **fields):
        self.send(type="register", sessionId=session_id, **fields)
        self.welcome = self.expect("registered")
        return self

    def call(self, tool, /, call_id=None, fails=False, **arguments):
        call_id = call_id or f"call-{next(_ids)}"
        self.send(type="tool_call", id=call_id, name=tool, args=arguments)
        result = self.expect("tool_result", id=call_id)
        assert result.get("isError", False) == fails, result
        text = result["content"][0]["text"]
        assert not fails or text.startswith(f"{tool} failed"), text
        return text

    def notification(self, having=None):
        """The next one; with `having`, the next whose meta has that key."""
        passed_over = []
        while having not in (None, *(frame := self.expect("notification"))["meta"]):
            passed_over.append(frame)
        self.backlog[:0] = passed_over
        return frame

    def notifications(self, count):
        return [self.expect("notification") for _ in range(count)]

    def texts(self, count):
        return [frame["content"] for frame in self.notifications(count)]

    def ack(self, *notifications):
        for frame in notifications:
            self.send(type="ack", messageId=frame["meta"]["message_id"])

    def has_nothing_waiting(self):
        """Each round trip gives the daemon's other tasks a turn, so what was due is sent by the last."""
        for _ in range(10):
            self.request("ping")
        return not self.backlog

    def close(self):
        if self.socket:
            self._lines.close()
            self.socket.close()
        else:
            self.websocket.close()


class Door:
    """Opens connections to a daemon over one transport."""

    def __init__(self, hydra, transport):
        self.hydra, self.transport = hydra, transport
        self._peers, self._url = [], None

    @property
    def url(self):
        self._url = self._url or self.hydra.request("health")["wsUrl"]
        return self._url

    def open(self):
        url = self.url  # starts the daemon
        self._peers.append(Peer(self.hydra, self.transport, url))
        return self._peers[-1]

    def bridge(self, name, **fields):
        """Registers as the supervised session of that name if there is one, or else as an external one."""
        fields.setdefault("pid", os.getpid())
        for session in self.hydra.request("list"):
            if session["name"] == name and session["agent"] != "external":
                return self.open().register(session["sessionId"], sessionToken=self.token_of(name), **fields)
        return self.open().register(name, **fields)

    def token_of(self, name):
        def token():
            with suppress(psutil.Error):
                pid = self.hydra.session(name)["pid"]
                return pid and psutil.Process(pid).environ().get("HYDRA_SESSION_TOKEN")

        return eventually(token)

    def sleeper(self, name, **params):
        """A supervised session whose bridge the test plays."""
        self.hydra.spawn(name, ["sleep", "600"], **params)
        return self.hydra.until(name, lambda session: session["pid"], state="running")

    def close(self):
        for peer in self._peers:
            peer.close()


@pytest.fixture(params=["unix", "websocket"])
def door(hydra, request):
    yield (door := Door(hydra, request.param))
    door.close()


@pytest.fixture
def unix(hydra):
    yield (door := Door(hydra, "unix"))
    door.close()


class McpProcess:
    """An MCP server on stdio, spoken to line by line."""

    def __init__(self, command, env, cwd):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, env=env, cwd=cwd, **pipes)
        self.backlog, self._lines = [], queue.Queue()
        threading.Thread(target=self._pump, daemon=True).start()

    def _pump(self):
        with self.process.stdout as lines:
            for line in lines:
                self._lines.put(line)

    def write(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def tell(self, method, **message):
        self.write(json.dumps({"jsonrpc": "2.0", "method": method, **message}).encode())

    def begin(self, method, /, **params):
        self.tell(method, id=(request := next(_ids)), params=params)
        return request

    def expect(self, **fields):
        while not (found := [each for each in self.backlog if fields.items() <= each.items()]):
            self.backlog.append(json.loads(self._lines.get(timeout=PATIENCE)))
        self.backlog.remove(found[0])
        return found[0]

    def ask(self, method, /, **params):
        return self.expect(id=self.begin(method, **params))

    def call(self, tool, **arguments):
        return self.ask("tools/call", name=tool, arguments=arguments)["result"]

    def close(self):
        self.process.stdin.close()
        return self.process.wait(PATIENCE)


@pytest.fixture
def bridges(hydra):
    """Starts `hydra bridge` as an agent would."""
    started = []

    def start(*arguments, command=BRIDGE, **env):
        started.append(McpProcess([*command, *arguments], hydra.env | env, hydra.work))
        return started[-1]

    yield start
    for each in started:
        each.process.kill()
        each.close()


class FakeInbox:
    """Stands in for Claude Code's inbox socket, and keeps what is posted."""

    def __init__(self, path):
        self.env = {"CLAUDE_CODE_MESSAGING_SOCKET": str(path), "CLAUDE_CODE_MESSAGING_TOKEN": "made-up"}
        self.posts = queue.Queue()
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(path))
        self._listener.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                with (poster := self._listener.accept()[0]), poster.makefile("rb") as lines:
                    self.posts.put([json.loads(line) for line in lines])

    def next(self):
        auth, post = self.posts.get(timeout=PATIENCE)
        assert auth == {"type": "auth", "token": "made-up"}
        assert (post["type"], post["message"]["role"]) == ("user", "user")
        return post["message"]["content"]

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


@pytest.fixture
def inbox(hydra):
    yield (inbox := FakeInbox(hydra.root / "inbox.sock"))
    inbox.close()
