"""`forward`: starts a command in the box for each local connection, so the box itself does not change."""

import errno
import logging
import selectors
import socket
import subprocess
import threading
from contextlib import ExitStack
from typing import NoReturn

from pibox.command.up import up
from pibox.core.advice import advise
from pibox.core.errors import StepFailed
from pibox.project.config.entries import Ports
from pibox.project.trust import Ask
from pibox.project.workspace import Workspace
from pibox.targets.kinds import target_of

log = logging.getLogger(__name__)
AT_ONCE = {False: 128, True: 8}  # by whether it is on a host, where sshd allows ten sessions for each login
REFUSED = 111
# This exits as soon as the server closes, because `docker exec` has no other way to pass that on.
RELAY_SCRIPT = f"""
import os, socket, sys, threading
try:
    server = socket.create_connection(("localhost", int(sys.argv[1])))
except OSError:
    sys.exit({REFUSED})
server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
def send():
    while block := os.read(0, 2**16):
        server.sendall(block)
    server.shutdown(socket.SHUT_WR)
threading.Thread(target=send, daemon=True).start()
while block := server.recv(2**16):
    sys.stdout.buffer.write(block)
    sys.stdout.buffer.flush()
os._exit(0)
"""


def forward(workspace: Workspace, ask: Ask, pairs: list[Ports]) -> NoReturn:
    target = target_of(workspace)
    if not target.ignores("box.network"):  # a network of its own exists only while the target is up
        up(workspace, ask)
    there, command = workspace.machine, target.python().argv("-IS", "-c", RELAY_SCRIPT, with_input=True)
    slots = threading.Semaphore(AT_ONCE[bool(there.host)])

    def relay(client: socket.socket, port: int) -> None:
        with slots, client:
            end = client.fileno()
            done = there.spawn([*command, str(port)], stdin=end, stdout=end, stderr=subprocess.PIPE)
            errors = done.communicate()[1]
        if done.returncode == REFUSED:
            log.warning("Nothing is listening on port %d yet where pi runs.", port)
        elif output := done.returncode > 0 and errors.decode("utf-8", "replace").strip():
            log.warning("A connection failed: %s", output.splitlines()[-1])

    with ExitStack() as stack:
        waiting = stack.enter_context(selectors.DefaultSelector())
        for pair in pairs:
            waiting.register(stack.enter_context(_listening(pair.host)), selectors.EVENT_READ, pair.box)
        for pair in pairs:
            log.info("Forwarding http://localhost:%d to port %d. Press Ctrl-C to stop.", pair.host, pair.box)
        while True:
            for key, _ in (ready := waiting.select(30)):
                assert isinstance(key.fileobj, socket.socket)
                threading.Thread(target=relay, args=(key.fileobj.accept()[0], key.data), daemon=True).start()
            if not ready:
                there.require()


def _listening(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port), backlog=128)
    except OSError as error:
        cause = "is in use" if error.errno == errno.EADDRINUSE else "needs root"
        hint = f"To use another local port, run: {advise('forward', 'LOCAL:BOX')}"
        raise StepFailed("port-taken", f"Port {port} {cause} on this machine.", hint) from None
