"""A mock of the Messages API on loopback: it records each request, and answers from a script.

    model = server.model("critic")          # one for each agent; give the agent `model.url`
    model.script(
        "Some text.",                       # ends the turn
        ToolCall("Bash", command="ls"),     # the tool's result comes in the next request
        [ToolCall(...), ToolCall(...)],     # several blocks in one reply
        held := Held("Late."),              # not sent before held.release(); see held.wait_until_asked()
        Failure(529),
        lambda request: f"You said {request.latest}",
    )
    model.otherwise = lambda request: ...   # any reply, for when the script has run out (default "OK.")
    request = model.wait_for("some text")   # or a function of the request; `after=` an earlier request

The agent's side requests (titles and the like) carry no tools. They are neither scripted nor in `requests`.
"""

import json
import re
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from support.hydra import PATIENCE

_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class ToolCall:
    def __init__(self, tool, /, **arguments):
        self.tool, self.arguments = tool, arguments


@dataclass
class Failure:
    status: int
    message: str = "The mock was told to fail."
    headers: dict = field(default_factory=lambda: {"x-should-retry": "false"})
    """By default it asks for no retry, of which Claude Code would make ten, over three minutes."""


def _usage_limit(claim, reset):
    unified = {"status": "rejected", "reset": str(int(reset)), "representative-claim": claim}
    headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in unified.items()}
    return Failure(429, headers={"x-should-retry": "false", **headers})


class Held:
    def __init__(self, reply="OK."):
        self.reply = reply
        self.asked, self.released = threading.Event(), threading.Event()

    def wait_until_asked(self):
        assert self.asked.wait(PATIENCE), "The agent never asked for the held reply."

    def release(self):
        self.released.set()


def _text_of(content):
    if isinstance(content, str):
        return content
    parts = (
        block.get("text") or _text_of(block.get("content") or "") or json.dumps(block.get("input", ""))
        for block in content
    )
    return "\n".join(parts)


@dataclass(repr=False)
class Request:
    number: int
    body: dict

    def __repr__(self):
        return f"<request {self.number}, ending {self.latest[-400:]!r}>"

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def tools(self):
        return [tool["name"] for tool in self.body.get("tools", ())]

    @property
    def system(self):
        return _text_of(self.body.get("system", ""))

    @property
    def text(self):
        """The whole conversation."""
        return "\n".join(_text_of(message["content"]) for message in self.messages)

    @property
    def latest(self):
        """What has been added since the model last spoke."""
        roles = [message["role"] for message in self.messages]
        start = len(roles) - roles[::-1].index("assistant") if "assistant" in roles else 0
        return "\n".join(_text_of(message["content"]) for message in self.messages[start:])

    @property
    def user_texts(self):
        return [_text_of(message["content"]) for message in self.messages if message["role"] == "user"]

    @property
    def tool_results(self):
        """The text of each in the conversation, oldest first."""
        lists = (message["content"] for message in self.messages if isinstance(message["content"], list))
        blocks = (block for blocks in lists for block in blocks if block["type"] == "tool_result")
        return [_text_of(block.get("content") or "") for block in blocks]


class Model:
    """What one agent talks to."""

    def __init__(self, url):
        self.url = url
        self.requests = []
        self.otherwise = "OK."
        self.input_tokens = 100
        self._script, self._held = [], []
        self._limit, self._limit_lifts_at = None, 0
        self._changed = threading.Condition()

    def script(self, *replies):
        with self._changed:
            self._script.extend(replies)

    def reach_limit(self, claim, reset):
        """A subscription's, `five_hour` or `seven_day`: every request is refused until that time.

        Side requests too, since Claude Code takes any success for the limit's end and closes its menu.
        """
        self._limit, self._limit_lifts_at = _usage_limit(claim, reset), int(reset)

    def wait_for(self, wanted="", *, after=None):
        """The first request that `wanted` accepts, or whose conversation holds that text."""
        accepts = wanted if callable(wanted) else lambda request: wanted in request.text
        start = after.number + 1 if after else 0
        with self._changed:
            found = self._changed.wait_for(
                lambda: next(filter(accepts, self.requests[start:]), None), PATIENCE
            )
        assert found, f"No request matched {wanted!r}. The last ones: {self.requests[-3:]}"
        return found

    def answer(self, body):
        refusal = self._limit if time.time() < self._limit_lifts_at else None
        if not body.get("tools"):
            return refusal or "A side request."
        with self._changed:
            request = Request(len(self.requests), body)
            reply = refusal or (self._script.pop(0) if self._script else self.otherwise)
            self.requests.append(request)
            self._changed.notify_all()
        while callable(reply) or isinstance(reply, Held):
            if isinstance(reply, Held):
                self._held.append(reply)
                reply.asked.set()
                reply.released.wait()
                reply = reply.reply
            else:
                reply = reply(request)
        return reply

    def release_all(self):
        for held in self._held:
            held.release()


def take_turns(model, turns):
    """On seeing a turn's message it gives that turn's replies, one to a request; then it rests."""

    def reply(request):
        given = re.findall(r"\(turn (\d+)\)", request.text)
        replies = turns.get(int(given[-1])) if given else None
        return replies.pop(0) if replies else "Waiting."

    model.otherwise = reply


def advance(turn, content, **more):
    return ToolCall("mcp__hydra__advance", turn=turn, content=content, **more)


def _block(reply, index):
    if isinstance(reply, ToolCall):
        block = {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": reply.tool, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": reply}
    return [
        {"type": "content_block_start", "index": index, "content_block": block},
        {"type": "content_block_delta", "index": index, "delta": delta},
        {"type": "content_block_stop", "index": index},
    ]


def _events(reply, model_name, input_tokens):
    replies = reply if isinstance(reply, list) else [reply]
    stop = "tool_use" if isinstance(replies[-1], ToolCall) else "end_turn"
    message = {
        "id": f"msg_{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": model_name,
        "content": [],
        "stop_reason": None,
        "usage": {"input_tokens": input_tokens, "output_tokens": 1},
    }
    return [
        {"type": "message_start", "message": message},
        *(event for index, each in enumerate(replies) for event in _block(each, index)),
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 10}},
        {"type": "message_stop"},
    ]


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        with suppress(ConnectionError):  # tests kill agents in the middle of a request
            super().handle()

    def do_POST(self):
        length = int(self.headers["Content-Length"])
        if len(content := self.rfile.read(length)) < length:
            return
        body = json.loads(content)
        name, _, endpoint = urlsplit(self.path).path.strip("/").partition("/")
        if endpoint == "v1/messages/count_tokens":
            self._send(200, "application/json", json.dumps({"input_tokens": length // 4}))
            return
        model = self.server.model(name)
        reply = model.answer(body) if endpoint == "v1/messages" else Failure(404)
        if isinstance(reply, Failure):
            error = {"type": _ERROR_TYPES.get(reply.status, "api_error"), "message": reply.message}
            self._send(
                reply.status, "application/json", json.dumps({"type": "error", "error": error}), reply.headers
            )
        else:
            tokens = model.input_tokens if body.get("tools") else 1
            events = (
                f"event: {e['type']}\ndata: {json.dumps(e)}\n\n"
                for e in _events(reply, body["model"], tokens)
            )
            self._send(200, "text/event-stream", "".join(events))

    def _send(self, status, kind, text, headers=()):
        self.send_response(status)
        for header in dict(headers).items():
            self.send_header(*header)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


class ModelServer(ThreadingHTTPServer):
    """A context manager. Each model is served under a path prefix of its own."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self._models = {}

    def model(self, name):
        return self._models.setdefault(name, Model(f"http://127.0.0.1:{self.server_port}/{name}"))

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        for model in self._models.values():
            model.release_all()
        self.shutdown()
        self.server_close()
