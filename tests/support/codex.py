"""The real Codex: a loopback mock of the Responses API, and a home that points to it."""

import json
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.mock_model import Failure, Model, ToolCall

KEY = {"MADE_UP_KEY": "made-up-for-the-tests"}


class Responses(BaseHTTPRequestHandler):
    """Rewords each request as the Messages API has it, so that a Model can script the replies."""

    def handle(self):
        with suppress(ConnectionError, json.JSONDecodeError):  # tests kill the agent in mid-request
            super().handle()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        tools = [
            {"name": f"{group['name']}__{tool['name']}"}
            for group in body.get("tools", ())
            for tool in group.get("tools", ())
        ]
        reply = self.server.model.answer(
            {**body, "tools": tools, "messages": [*map(_message, body["input"])]}
        )
        if isinstance(reply, Failure):
            return self._refuse(reply)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        used = self.server.model.input_tokens
        usage = {"input_tokens": used, "output_tokens": 10, "total_tokens": used + 10}
        response = {"response": {"id": uuid.uuid4().hex, "usage": usage}}
        for kind, event in (
            ("created", response),
            ("output_item.done", _output(reply)),
            ("completed", response),
        ):
            self.wfile.write(f"data: {json.dumps({'type': f'response.{kind}', **event})}\n\n".encode())
        return None

    def _refuse(self, failure):
        """A 429 is a subscription's usage limit, which lifts at the time in the header `reset`."""
        limit = {
            "type": "usage_limit_reached",
            "resets_at": int(failure.headers.get("reset", time.time() + 7200)),
        }
        body = json.dumps(
            {"error": limit if failure.status == 429 else {"message": failure.message}}
        ).encode()
        self.send_response(failure.status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _message(item):
    role = item.get("role") or ("assistant" if item["type"] == "function_call" else "user")
    return {"role": role, "content": item.get("content") or item.get("output") or item.get("arguments", "")}


def _output(reply):
    if isinstance(reply, ToolCall):
        namespace, _, name = reply.tool.rpartition("__")
        call = {"name": name, "call_id": uuid.uuid4().hex, "arguments": json.dumps(reply.arguments)}
        return {"item": {"type": "function_call", **call, **({"namespace": namespace} if namespace else {})}}
    return {
        "item": {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": reply}]}
    }


@contextmanager
def codex_model():
    with ThreadingHTTPServer(("127.0.0.1", 0), Responses) as server:
        server.model = Model(f"http://127.0.0.1:{server.server_port}/v1")
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.model
        finally:
            server.model.release_all()
            server.shutdown()


def configure_codex(home, model, trusted):
    """Its environment must hold KEY."""
    (home / ".codex").mkdir()
    (home / ".codex/config.toml").write_text(
        'model = "mock"\nmodel_provider = "mock"\n'
        f'[model_providers.mock]\nname = "mock"\nbase_url = "{model.url}"\nenv_key = "MADE_UP_KEY"\n'
        f'[projects."{trusted}"]\ntrust_level = "trusted"\n'
    )
