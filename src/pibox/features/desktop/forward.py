"""`forward`: starts a command in the box for each local connection, so the box itself does not change."""

import errno
import logging
import select
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import NoReturn

from pibox.command.up import up
from pibox.core.advice import advise
from pibox.core.errors import StepFailed
from pibox.project.config.entries import Ports
from pibox.project.trust import Ask
from pibox.project.workspace import Workspace
from pibox.system.exec import Exec
from pibox.targets.kinds import target_of

log = logging.getLogger(__name__)
AT_ONCE = {False: 128, True: 8}  # by whether it is on a host, where sshd allows ten sessions for each login
REFUSED, LAST_PAGE_TIME = 111, 0.5
LOCALHOST = ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"))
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


class Relays:
    """The commands that carry connections into the box. `python` is a Python there."""

    def __init__(self, python: Exec, at_once: int) -> None:
        self._machine, self._command = python.machine, python.argv("-IS", "-c", RELAY_SCRIPT, with_input=True)
        self._slots, self._stops = threading.Semaphore(at_once), set[Callable[[], None]]()

    def carry(self, client: socket.socket, port: int) -> str:
        """Returns when the connection has ended, with a sentence if it failed."""
        with self._slots, client:
            end = client.fileno()
            relay = self._machine.spawn([*self._command, str(port)], stdin=end, stdout=end, stderr=subprocess.PIPE)
            self._stops.add(stop := relay.terminate)
            errors = relay.communicate()[1].decode("utf-8", "replace").strip()
            self._stops.remove(stop)
        if relay.returncode == REFUSED:
            return f"Nothing is listening on port {port} yet where pi runs."
        return f"A connection failed: {errors.splitlines()[-1]}" if relay.returncode > 0 and errors else ""

    def end(self) -> None:
        """A page that is on its way, such as the last one of a login, may still arrive."""
        deadline = time.monotonic() + LAST_PAGE_TIME
        while self._stops and time.monotonic() < deadline:
            time.sleep(0.01)
        for stop in list(self._stops):
            stop()


def forward(workspace: Workspace, ask: Ask, pairs: list[Ports]) -> NoReturn:
    target = target_of(workspace)
    if not target.ignores("box.network"):  # a network of its own exists only while the target is up
        up(workspace, ask)
    there = workspace.machine
    relays = Relays(target.python(), AT_ONCE[bool(there.host)])

    def relay(client: socket.socket, port: int) -> None:
        if problem := relays.carry(client, port):
            log.warning("%s", problem)

    with ExitStack() as stack:
        in_box = {stack.enter_context(each): pair.box for pair in pairs for each in _required(pair.host)}
        for pair in pairs:
            log.info("Forwarding http://localhost:%d to port %d. Press Ctrl-C to stop.", pair.host, pair.box)
        while True:
            for each in (ready := select.select(list(in_box), [], [], 30)[0]):
                threading.Thread(target=relay, args=(each.accept()[0], in_box[each]), daemon=True).start()
            if not ready:
                there.require()


def listeners(port: int) -> list[socket.socket]:
    """Listens on both addresses of localhost, or raises OSError. Port 0 stands for any that is free."""
    with ExitStack() as stack:
        made = []
        for family, address in LOCALHOST:
            try:
                with socket.socket(family) as probe:  # a Mac would let pibox take over a server's loopback address
                    probe.settimeout(1)
                    if port and not probe.connect_ex((address, port)):
                        raise OSError(errno.EADDRINUSE, "in use")
                made.append(stack.enter_context(socket.create_server((address, port), family=family, backlog=128)))
                port = made[0].getsockname()[1]
            except OSError as error:
                if not made or error.errno == errno.EADDRINUSE:  # otherwise there is no IPv6
                    raise
        stack.pop_all()
        return made


def _required(port: int) -> list[socket.socket]:
    try:
        return listeners(port)
    except OSError as error:
        cause = "is in use" if error.errno == errno.EADDRINUSE else "needs root"
        hint = f"To use another local port, run: {advise('forward', 'LOCAL:BOX')}"
        raise StepFailed("port-taken", f"Port {port} {cause} on this machine.", hint) from None
