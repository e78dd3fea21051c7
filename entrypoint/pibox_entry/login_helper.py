"""Runs beside the pi that holds the user's logins.

serve         gives the gateway an access token for each request, until the box ends
load          takes the address of a proxy, and lists the logins
list          gives the kind of each provider's login
pi ARGUMENT   runs pi on the logins
fingerprints  gives enough of each token to recognise it, but not to use it
"""

from __future__ import annotations

import base64
import fcntl
import hashlib
import json
import os
import signal
import socketserver
import subprocess
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any

FOLDER = "/var/lib/pibox/logins"
SOCKET = "/run/pibox/tokens/socket"
RELAY = "/run/pibox/relay"
PROXY, SERVING = "/dev/shm/proxy", "/dev/shm/serving"
MARGIN = 300  # pi renews a token that has fewer seconds left


def stored() -> dict[str, dict[str, Any]]:
    with suppress(FileNotFoundError), open(f"{FOLDER}/auth.json", encoding="utf-8") as file:
        return dict(json.loads(file.read() or "{}"))
    return {}


def pi_environment() -> dict[str, str]:
    environment = {**os.environ, "PI_CODING_AGENT_DIR": FOLDER, "HOME": "/tmp", "PI_TELEMETRY": "0"}
    with open(PROXY, encoding="utf-8") as file:
        if proxy := file.read():
            environment |= {"HTTPS_PROXY": proxy, "https_proxy": proxy, "NO_PROXY": "", "no_proxy": ""}
    return environment


def take_mutex(kind: int = fcntl.LOCK_EX) -> Any:
    """Returns a file that holds the lock until it is closed. pi gives up on its own lock before a renewal ends."""
    file = open(f"{FOLDER}/.turn", "ab")  # noqa: SIM115
    fcntl.flock(file, kind)
    return file


class Tokens:
    """A token is checked at each request and not on a timer, which would be late after the machine has slept."""

    def __init__(self) -> None:
        self.busy = threading.Lock()
        self._known: dict[str, tuple[float, str]] = {}  # the expiry in auth.json, and the token that pi printed for it

    def get(self, provider: str) -> tuple[int, str]:
        """Returns an HTTP status, and the token."""
        with self.busy, take_mutex():
            if not (login := stored().get(provider)):
                return 401, ""
            expires, token = self._known.get(provider, (0, ""))
            left = expires / 1000 - time.time() if expires == login.get("expires") else 0
            if left > MARGIN:
                return 200, token
            command = ["pi", "auth", "print-bearer-token", "--provider", provider, "--min-expiry", f"{MARGIN}s"]
            done = subprocess.run(command, env=pi_environment(), capture_output=True, text=True, cwd="/tmp")
            if done.returncode:  # the old token may have a few minutes left
                return (200, token) if left > 0 else (502, "")
            self._known[provider] = stored()[provider]["expires"], done.stdout.strip()
            return 200, done.stdout.strip()


def account_of(token: str) -> str:
    """ChatGPT wants the account in a header too. pi takes it from the token, but in the box that is a placeholder."""
    with suppress(IndexError, KeyError, TypeError, ValueError):
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return str(claims["https://api.openai.com/auth"]["chatgpt_account_id"])
    return ""


def serve() -> None:
    tokens = Tokens()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            status, token = tokens.get(self.path[1:])
            self.send_response_only(status)
            self.send_header("X-Token", token)
            self.send_header("X-Account", account_of(token))
            self.end_headers()

    def leave(*_: object) -> None:
        """A renewal that is cut short loses the login, because the old refresh token is already spent."""
        tokens.busy.acquire()
        os._exit(0)

    signal.signal(signal.SIGTERM, leave)
    with suppress(FileNotFoundError):
        os.unlink(SOCKET)
    socketserver.UnixStreamServer.request_queue_size = 128
    server = socketserver.ThreadingUnixStreamServer(SOCKET, Handler)
    os.chmod(SOCKET, 0o666)  # only the gateway has this volume
    threading.Thread(target=server.serve_forever, daemon=True).start()
    open(SERVING, "wb").close()
    fcntl.flock(os.open(RELAY, os.O_RDONLY), fcntl.LOCK_SH)  # the box holds this for as long as it runs
    leave()


def load(proxy: str, wait: bool) -> dict[str, Any]:
    with open(os.open(f"{PROXY}.new", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(proxy.encode())
    os.replace(f"{PROXY}.new", PROXY)
    while wait and not os.path.exists(SERVING):
        time.sleep(0.01)
    return kinds()


def fingerprints() -> dict[str, tuple[str, int, str]]:
    found = {}
    for provider, login in _stored_between_renewals().items():
        for kind in ("access", "refresh"):
            if token := login.get(kind):
                digest = hashlib.sha256(token.encode()).hexdigest()
                found[f"{kind} token of {provider}"] = token[:3], len(token), digest
    return found


def _stored_between_renewals() -> dict[str, dict[str, Any]]:
    with take_mutex(fcntl.LOCK_SH):
        return stored()


def kinds() -> dict[str, Any]:
    return {provider: login.get("type") for provider, login in _stored_between_renewals().items()}


def run_pi(*arguments: str) -> None:
    os.chdir("/tmp")
    os.execvpe("pi", ["pi", *arguments], pi_environment())


COMMANDS = {"serve": serve, "load": load, "list": kinds, "pi": run_pi, "fingerprints": fingerprints}
