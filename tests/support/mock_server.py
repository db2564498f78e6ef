"""A mock OpenAI-compatible server on loopback, whose responses a test supplies."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def by_shared_words(path, request):
    """Answer as a toy model, for which a word is likely if it is earlier in the prompt."""
    if path.endswith("chat/completions"):
        return 200, chat_body({"A": -1.0, "B": -3.0})
    words = request["prompt"].split()
    values = [-0.1 if word in words[:n] else -5.0 for n, word in enumerate(words)]
    return 200, completion_body(values[1:])


def completion_body(values):
    """Echo a prompt as vLLM does: null for the first token, and one generated token at the end."""
    logprobs = {"token_logprobs": [None, *values, -9.0]}
    return {"choices": [{"logprobs": logprobs}], "usage": {"prompt_tokens": len(values) + 1}}


def chat_body(top, tokens=7):
    listed = [{"token": token, "logprob": value} for token, value in top.items()]
    logprobs = {"content": [{"top_logprobs": listed}]}
    return {"choices": [{"logprobs": logprobs}], "usage": {"prompt_tokens": tokens}}


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.url = answer, f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.keys, self.open, self.most_open = [], set(), 0, 0
        self.lock, self.delay, self.headers = threading.Lock(), 0, {}

    def handle_error(self, *_):
        """Ignore the broken connections of clients that were killed or timed out."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
        with server.lock:
            server.requests.append(request)
            server.keys.add(self.headers["Authorization"])
            server.open += 1
            server.most_open = max(server.most_open, server.open)
        time.sleep(server.delay)
        status, body = server.answer(self.path, request)
        with server.lock:
            server.open -= 1
        content = json.dumps(body).encode()
        self.send_response(status)
        for header in (server.headers | {"Content-Length": str(len(content))}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST

    def log_message(self, *_):
        pass


@contextmanager
def serving(answer=by_shared_words):
    with Server(answer) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
