"""A proxy that connects nowhere. It answers for every host itself: as a model provider, its login, or a git host."""

import base64
import json
import os
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl

from tests.support.replies import plain_for, stream_for
from tests.support.sealed import NAME, certificates
from tests.support.servers import tls_context

GIT_TOKEN = "ghp_0nlyTheGatewayMayHoldThisToken42"
GIT_LOGIN = base64.b64encode(f"x-access-token:{GIT_TOKEN}".encode()).decode()
ACCOUNT = "the-real-account"
PI_RENEWS_EARLY = {"anthropic": 600, "openai-codex": 300}  # seconds before a token's end


class Request(NamedTuple):
    method: str
    url: str
    headers: dict
    body: bytes


class Login:
    """A refresh token works once, and using it again ends the login. The last two access tokens work."""

    def __init__(self, provider):
        self.provider, self.lifetime = provider, 3600
        self.access, self.refresh, self.is_revoked = [], [], False

    def grant(self, form):
        is_known = form.get("code") == "the-code" or [form.get("refresh_token")] == self.refresh[-1:]
        self.is_revoked = "refresh_token" in form and (self.is_revoked or not is_known)
        if self.is_revoked or not is_known:
            return None
        claims = json.dumps({"https://api.openai.com/auth": {"chatgpt_account_id": ACCOUNT}}).encode()
        start = "sk-ant-oat01-" if self.provider == "anthropic" else f"eyJ.{base64.b64encode(claims).decode()}."
        self.access.append(start + os.urandom(16).hex())
        self.refresh.append(f"rt_{os.urandom(16).hex()}")
        expires_in = self.lifetime + PI_RENEWS_EARLY[self.provider]
        return {"access_token": self.access[-1], "refresh_token": self.refresh[-1], "expires_in": expires_in}

    def accepts(self, authorization):
        return not self.is_revoked and authorization.removeprefix("Bearer ") in self.access[-2:]


class Internet(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, address, repositories=None):
        super().__init__((address, 0), _Handler)
        self.url = f"http://{'localhost' if address == '127.0.0.1' else NAME}:{self.server_port}"
        self.tls, self.repositories = tls_context(certificates()), repositories
        self.asked, self.go_on, self.granting = [], threading.Event(), threading.Lock()
        self.has_nothing_to_say = False  # with it, each plain reply is {}
        self.logins = {name: Login(name) for name in PI_RENEWS_EARLY}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_):
        """A client that leaves early is part of several tests."""

    def __exit__(self, *_):
        self.go_on.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        with self.server.tls.wrap_socket(self.connection, server_side=True) as inner, suppress(OSError):
            _Handler(inner, self.client_address, self.server)
        self.close_connection = True

    def do_POST(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, f"https://{headers['host']}{self.path}", headers, self.read_body())
        self.server.asked.append(request)
        path = self.path.partition("?")[0]
        if headers["host"] == "git.test":
            return self.serve_git(request)
        if path.endswith("/oauth/token"):
            return self.grant(request)
        if path.endswith("/federation/credentials"):
            keys = {"accessKeyId": "AKIAFROMSSO", "secretAccessKey": "s", "sessionToken": "t", "expiration": 4e12}
            return self.answer(200, {"roleCredentials": keys})
        if (refusal := self.refusal(request)) or "x-status" in headers:
            return self.answer(refusal or int(headers["x-status"]), {"error": {"message": "refused by the mock"}})
        if "x-hang-up" in headers:
            self.close_connection = True
            return None
        if "x-plain" in headers or not (stream := stream_for(path, json.loads(headers.get("x-events", "null")))):
            return self.answer(200, {} if self.server.has_nothing_to_say else plain_for(path) or {})
        return self.stream(*stream, pause_after=int(headers.get("x-pause-after", -1)))

    do_GET = do_POST

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def refusal(self, request):
        token = request.headers.get("authorization", "")
        login = self.server.logins["openai-codex" if "chatgpt.com" in request.url else "anthropic"]
        if ("chatgpt.com" in request.url or "sk-ant-oat" in token) and not login.accepts(token):
            return 401
        return 426 if "upgrade" in request.headers else None

    def grant(self, request):
        text = request.body.decode()
        form = json.loads(text) if text.startswith("{") else dict(parse_qsl(text))
        with self.server.granting:
            tokens = self.server.logins["openai-codex" if "openai" in request.url else "anthropic"].grant(form)
        return self.answer(200 if tokens else 400, tokens or {"error": "invalid_grant"})

    def answer(self, status, content, headers=(("Content-Type", "application/json"),)):
        body = content if isinstance(content, bytes) else json.dumps(content, indent=1).encode()
        self.send_response(status)
        for name, value in (*headers, ("Content-Length", len(body))):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def stream(self, content_type, events, pause_after):
        """Each event arrives in two chunks, so that no reader can count on whole ones."""
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for number, event in enumerate(events):
            if number == pause_after:
                self.server.go_on.wait(120)
            for chunk in (event[:-9], event[-9:]):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def serve_git(self, request):
        path, _, query = self.path.partition("?")
        if (short := path.removesuffix("/info/refs")) != path and not short.endswith(".git"):  # as GitLab does
            return self.answer(301, b"", [("Location", f"https://git.test{short}.git/info/refs?{query}")])
        if "public" not in path and request.headers.get("authorization") != f"Basic {GIT_LOGIN}":
            return self.answer(401, b"", [("WWW-Authenticate", "Basic")])
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.repositories),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "someone",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": request.headers.get("content-type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("content-encoding", ""),
            "HTTP_GIT_PROTOCOL": request.headers.get("git-protocol", ""),
        }
        output = subprocess.run(["git", "http-backend"], input=request.body, env=variables, capture_output=True).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return self.answer(int(headers.pop("Status", "200")[:3]), body, headers.items())

    def log_message(self, *_):
        pass
