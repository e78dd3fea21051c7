"""Servers on a loopback, in a box or here."""

import socket
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.servers import eventually, free_port

# It answers only once the client has finished, and then closes.
COUNTING = "socat -t 60 TCP4-LISTEN:{},bind=127.0.0.1,fork,reuseaddr SYSTEM:'sleep 0.7; wc -c'"


def ask(port, content=b"12345"):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
        connection.sendall(content)
        connection.shutdown(socket.SHUT_WR)
        return connection.makefile().read().strip()
    return None


@contextmanager
def forwarded(target, there, *flags):
    port = free_port()
    with target.start("forward", f"{port}:{there}", *flags) as process:
        try:
            eventually(lambda: "Ctrl-C" in process.stderr.readline())
            yield port
        finally:
            process.terminate()


@contextmanager
def web_server(text, address="127.0.0.1"):
    class Handler(BaseHTTPRequestHandler):
        def setup(self):
            self.server.connections += 1
            super().setup()

        def do_GET(self):
            self.server.asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((address, 0), Handler) as server:
        server.asked, server.connections = [], 0
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
