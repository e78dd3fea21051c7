"""A model provider that streams in each API, and takes only the real key. It also serves a folder's files."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from tests.support.replies import stream_for
from tests.support.sealed import NAME, certificates
from tests.support.servers import make_certificates, tls_context

KEY = "sk-real-7Qw3rTy9uIoP1aSdFgH5jKlZ"
# By the end of the path: the headers that may hold the key.
KEY_HEADERS = {"/v1/messages": ("x-api-key", "authorization"), ":streamGenerateContent": ("x-goog-api-key",)}


class Provider(ThreadingHTTPServer):
    def __init__(self, address, folder, *, tls=True, trusted=True):
        super().__init__((address, 0), partial(_Handler, directory=folder))
        self.folder, self.key, self.asked, self.go_on = folder, KEY, [], threading.Event()
        if not trusted:
            make_certificates(folder, f"DNS:{NAME}")
        if tls:
            self.socket = tls_context(certificates() if trusted else folder).wrap_socket(self.socket, server_side=True)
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
        headers = next((names for end, names in KEY_HEADERS.items() if path.endswith(end)), ("authorization",))
        if not any(self.headers[name] == "Bearer " * (name == "authorization") + self.server.key for name in headers):
            return self.send_error(401)
        is_redirect = path.endswith("/away")
        self.send_response(307 if is_redirect else 200)
        self.send_header(*(("Location", "/elsewhere") if is_redirect else ("Content-Type", "text/event-stream")))
        self.end_headers()
        if path.endswith("/slow"):
            self.wfile.write(b"first\n")
            self.wfile.write(b"second\n" if self.server.go_on.wait(60) else b"held back\n")
        self.wfile.writelines(stream[1] if (stream := stream_for(path)) else [])
        return None

    def log_message(self, *_):
        pass
