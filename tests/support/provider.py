"""A model provider that streams in each API, and takes only the real key. It also serves a folder's files."""

import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from tests.support.servers import with_tls

NAME = "host.docker.internal"  # as a gateway calls the tests' bridge
KEY = "sk-real-7Qw3rTy9uIoP1aSdFgH5jKlZ"
WORDS = "Sealed and streamed."
ITEM = {"type": "message", "id": "m", "role": "assistant", "content": [{"type": "output_text", "text": WORDS}]}
USAGE = {"input_tokens": 1, "output_tokens": 1}
# By the end of the path: the header that must hold the key, and the events.
APIS = {
    "/v1/messages": (
        ("x-api-key", "authorization"),
        [
            {"type": "message_start", "message": {"id": "m", "usage": USAGE}},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": WORDS}},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": USAGE},
            {"type": "message_stop"},
        ],
    ),
    "/v1/responses": (
        ("authorization",),
        [
            {"type": "response.output_item.added", "output_index": 0, "item": {**ITEM, "content": []}},
            {"type": "response.output_item.done", "output_index": 0, "item": ITEM},
            {"type": "response.completed", "response": {"status": "completed", "usage": USAGE}},
        ],
    ),
    "/v1/chat/completions": (
        ("authorization",),
        [{"choices": [{"index": 0, "delta": {"content": WORDS}, "finish_reason": "stop"}]}],
    ),
    ":streamGenerateContent": (
        ("x-goog-api-key",),
        [{"candidates": [{"content": {"role": "model", "parts": [{"text": WORDS}]}, "finishReason": "STOP"}]}],
    ),
}


class Provider(ThreadingHTTPServer):
    def __init__(self, address, folder, *, tls=True):
        super().__init__((address, 0), partial(_Handler, directory=folder))
        self.folder, self.key, self.asked, self.go_on = folder, KEY, [], threading.Event()
        self.socket = with_tls(self.socket, folder, f"DNS:{NAME}") if tls else self.socket
        self.url = f"https://{NAME}:{self.server_port}" if tls else f"http://{address}:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(SimpleHTTPRequestHandler):
    def parse_request(self):
        parsed = super().parse_request()
        self.server.asked.append(f"{self.path} {self.headers}")
        return parsed

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        path = self.path.partition("?")[0]
        headers, events = next((api for end, api in APIS.items() if path.endswith(end)), (("authorization",), None))
        if not any(self.headers[name] == "Bearer " * (name == "authorization") + self.server.key for name in headers):
            return self.send_error(401)
        is_redirect = path.endswith("/away")
        self.send_response(307 if is_redirect else 200)
        self.send_header(*(("Location", "/elsewhere") if is_redirect else ("Content-Type", "text/event-stream")))
        self.end_headers()
        if path.endswith("/slow"):
            self.wfile.write(b"first\n")
            self.wfile.write(b"second\n" if self.server.go_on.wait(60) else b"held back\n")
        for event in events or ():
            kind = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{kind}data: {json.dumps(event)}\n\n".encode())
        return None

    def log_message(self, *_):
        pass
