"""The keeper takes the checkpoints, where the agent cannot reach them.

For a box it is a container that listens on a socket. A native pi starts it as a process, and so does the summary of
`pibox pi`. Until a pi connects, it imports little, because it waits for as long as the box runs.
"""

from __future__ import annotations

import json
import os
import signal
import socket
import sys
from contextlib import suppress

from .scope import Scope, native_store

VARIABLE = "PIBOX_KEEPER"  # in the container: the scope and the store, as JSON
SOCKET, EXTENSION = "checkpoints", "checkpoints.mjs"
SESSION_LIMIT = 100


def listen(folder: str, ready: str) -> None:
    """`folder` is on a volume that the box can read. The host waits for the file `ready`."""
    server, children = socket.socket(socket.AF_UNIX), set[int]()
    server.bind(draft := f"{folder}/{SOCKET}.{os.urandom(4).hex()}")
    server.listen(SESSION_LIMIT)
    os.replace(draft, f"{folder}/{SOCKET}")
    with open(f"{os.path.dirname(__file__)}/extension.mjs", "rb") as source, open(draft, "xb") as copy:
        copy.write(source.read())
    os.replace(draft, f"{folder}/{EXTENSION}")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    open(ready, "w").close()
    try:
        while True:
            connection, _ = server.accept()
            children = {pid for pid in children if not os.waitpid(pid, os.WNOHANG)[0]}
            with connection:
                if len(children) < SESSION_LIMIT:
                    children.add(os.fork() or _serve_and_exit(server, connection))
    finally:
        server.close()
        for pid in children:  # each takes its last checkpoint
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(pid, signal.SIGTERM)
                os.waitpid(pid, 0)


def _serve_and_exit(server: socket.socket, connection: socket.socket) -> int:
    try:
        signal.signal(signal.SIGTERM, lambda *_: connection.shutdown(socket.SHUT_RD))
        server.close()
        from .session import serve

        scope, store = json.loads(os.environ[VARIABLE])
        serve(Scope(*scope), store, connection.makefile("rb"), connection.makefile("wb"))
    except BaseException:
        sys.excepthook(*sys.exc_info())
    os._exit(0)


def on_stdio() -> None:
    """In the keeper's container."""
    from .session import serve

    scope, store = json.loads(os.environ[VARIABLE])
    serve(Scope(*scope), store, sys.stdin.buffer, sys.stdout.buffer)


def natively(data: str) -> None:
    """`data` is pibox's data folder."""
    from .session import serve

    folder = os.environ.get("PIBOX_WORKSPACE") or _project_around(os.getcwd(), data)
    if not folder:
        sys.stdout.write(json.dumps({"is_off": True}) + "\n")
        return
    home, agent = os.path.expanduser("~"), os.path.expanduser(os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent")
    scope = Scope(folder, None, [os.path.realpath(data)], home, os.path.abspath(agent))
    serve(scope, native_store(data, folder), sys.stdin.buffer, sys.stdout.buffer)


def _project_around(folder: str, data: str) -> str | None:
    """The home directory is no project, even if it is a repository."""
    while folder not in ("/", os.path.realpath(os.path.expanduser("~"))):
        if any(map(os.path.lexists, (native_store(data, folder), f"{folder}/pibox.toml", f"{folder}/.git"))):
            return folder
        folder = os.path.dirname(folder)
    return None


COMMANDS = {"listen": listen, "stdio": on_stdio, "natively": natively}
