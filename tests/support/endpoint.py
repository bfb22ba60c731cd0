"""An OpenAI-compatible server on loopback."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.model import scripted_reply

KEY = "sk-test-0123456789abcdef"


@dataclass
class Response:
    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


def completion(content, finish_reason="stop", usage=(1000, 200), **message):
    choice = {
        "index": 0,
        "finish_reason": finish_reason,
        "message": {"role": "assistant", "content": content, **message},
    }
    counts = {"usage": {"prompt_tokens": usage[0], "completion_tokens": usage[1]}} if usage else {}
    return Response({"id": "1", "object": "chat.completion", "choices": [choice], **counts})


def error(status, message, code=None, headers=None):
    return Response({"error": {"message": message, "code": code}}, status, headers or {})


class FakeEndpoint:
    """Answers with what is in `queue` first, and then with `answer(prompt)`: a text or a Response."""

    def __init__(self, answer=scripted_reply):
        self.answer = answer
        self.queue = []
        self.requests = []  # the bodies
        self.keys = []
        self.models = ["fake-model"]
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.endpoint = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        self.variables = {"OPENAI_BASE_URL": self.url, "OPENAI_API_KEY": KEY}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *details):
        self._server.shutdown()
        self._server.server_close()

    @property
    def prompts(self):
        return [request["messages"][-1]["content"] for request in self.requests]


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, address):
        pass  # a client that was killed, or gave up


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(Response({"data": [{"id": name} for name in self.server.endpoint.models]}))

    def do_POST(self):
        endpoint = self.server.endpoint
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        endpoint.requests.append(request)
        endpoint.keys.append(self.headers["Authorization"].removeprefix("Bearer "))
        try:
            answer = endpoint.queue.pop(0)
        except IndexError:
            answer = endpoint.answer(request["messages"][-1]["content"])
        self._send(answer if isinstance(answer, Response) else completion(answer))

    def _send(self, response):
        body = (response.body if isinstance(response.body, str) else json.dumps(response.body)).encode()
        self.send_response(response.status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(body),
            **response.headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *details):
        pass
