"""Serves Docker's API with rootless Podman, in a container beside the box.

It is root only while it maps the ids of one user namespace, which is what newuidmap would need privileges for. Podman
starts with the first request, and ends when it has nothing to do: to the guard, an idle box must not run at all.
"""

from __future__ import annotations

import http.client
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from . import privilege, ready
from .guard import linux
from .places import DOCKER_SOCKET, DOCKER_STORAGE
from .protocol import EntryError
from .report import Report

RUNTIME = "/run/podman"
RUNNING = Path(DOCKER_SOCKET).with_name("running.json")  # lasts as long as the box, so a restart can bring them back
ID_COUNT, FIRST_ID = 65536, 2_000_000_000  # far from the ranges that a host gives to its users
IDLE_TIME = 5
NO_NAMESPACES = (
    "The engine's machine does not allow user namespaces here ({}). Check its sysctls user.max_user_namespaces and, "
    "on Ubuntu, kernel.apparmor_restrict_unprivileged_userns."
)


def _serve() -> None:
    uid, gid = privilege.wanted_ids()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    ready.clear()
    os.makedirs(RUNTIME, exist_ok=True)
    for folder in (RUNTIME, DOCKER_STORAGE, os.path.dirname(DOCKER_SOCKET)):
        os.chown(folder, uid, gid)
    with suppress(OSError):  # a rootless engine passes on the host's own device
        os.chmod("/dev/net/tun", 0o666)
    namespace = _user_namespace(uid, gid)
    _become(uid, gid)
    with suppress(FileNotFoundError):
        os.unlink(DOCKER_SOCKET)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(DOCKER_SOCKET)
        listener.listen(128)
        ready.mark(Report.empty())
        while True:
            _run_podman_once(listener, namespace)


def _become(uid: int, gid: int) -> None:
    os.setgroups([gid])
    os.setgid(gid)
    os.setuid(uid)
    linux.allow_inspection()


def id_map(own: int, available: str) -> str:
    """Makes the user root, and adds more ids. `available` is this container's map, which a rootless engine limits."""
    ranges = [(int(first), int(count)) for first, _, count in map(str.split, available.splitlines())]
    if any(first + count >= FIRST_ID + ID_COUNT for first, count in ranges):
        ranges = [(FIRST_ID, ID_COUNT)]
    lines, inner = [f"0 {own} 1"], 1
    for first, count in ranges:
        for start, end in ((max(first, 1), min(first + count, own)), (max(first, own + 1), first + count)):
            if start < end:
                lines.append(f"{inner} {start} {end - start}")
                inner += end - start
    return "\n".join(lines)


def _user_namespace(uid: int, gid: int) -> int:
    """Returns an open namespace that the user owns."""
    ours, theirs = socket.socketpair()
    if not (child := os.fork()):
        try:
            ours.close()
            _become(uid, gid)
            linux.new_namespace(linux.USERS)
            socket.send_fds(theirs, [b"made"], [os.open("/proc/self/ns/user", os.O_RDONLY)])
            theirs.recv(1)
        except OSError as error:
            theirs.send(str(error.strerror).encode())
        os._exit(0)
    theirs.close()
    with ours:
        reason, namespaces, _, _ = socket.recv_fds(ours, 200, 1)
        if not namespaces:
            raise EntryError(NO_NAMESPACES.format(reason.decode()))
        if uid:  # only the namespace's owner may write its maps without CAP_SYS_ADMIN
            os.seteuid(uid)
            linux.keep_capabilities("SETGID", "SETUID")
        for name, own in (("uid_map", uid), ("gid_map", gid)):
            Path(f"/proc/{child}/{name}").write_text(id_map(own, Path(f"/proc/self/{name}").read_text()))
        os.seteuid(0)
    os.waitpid(child, 0)
    return namespaces[0]


def _run_podman_once(listener: socket.socket, namespace: int) -> None:
    """Returns if the guard has ended all that runs in the namespace, because its copy of the mounts was out of date."""
    if not _were_running():
        select.select([listener], [], [])
    if not (child := os.fork()):
        try:
            linux.join(namespace, linux.USERS)
            linux.new_namespace(linux.MOUNTS)
            Podman(listener).run()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        os._exit(1)
    signal.signal(signal.SIGTERM, lambda *_: os.kill(child, signal.SIGTERM))
    if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
        sys.exit(status)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    time.sleep(1)  # until the guard has ended the rest


def _were_running() -> list[str]:
    with suppress(OSError, ValueError, TypeError):
        return list(map(str, json.loads(RUNNING.read_bytes())))
    return []


class Podman:
    """Does what systemd does for Podman elsewhere: it starts the service on demand, and runs the health checks."""

    def __init__(self, listener: socket.socket) -> None:
        self.listener, self.running = listener, _were_running()
        self.checked = dict[str, threading.Thread]()

    def run(self) -> None:
        for entry in os.scandir(RUNTIME):  # so Podman sees a reboot, and marks its containers as stopped
            (shutil.rmtree if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.path)
        try:
            if self.running:
                self._podman("start", *self.running)
            while True:
                self._serve_until_idle()
                select.select([self.listener], [], [])
        except SystemExit:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            if self.running:
                self._podman("stop", "--all")

    def _podman(self, *arguments: str) -> None:
        subprocess.run(["podman", *arguments], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)

    def _serve_until_idle(self) -> None:
        command = f"podman --log-level=error system service --time={IDLE_TIME}"
        script = f"LISTEN_PID=$$ LISTEN_FDS=1 exec {command} 3<&0 </dev/null"
        service = subprocess.Popen(["sh", "-c", script], stdin=self.listener.fileno())
        while service.poll() is None:
            if self.running or _has_containers():
                self._look_after_containers()
            with suppress(subprocess.TimeoutExpired):
                service.wait(0.5)
        if service.returncode > 0:
            raise EntryError(f"Podman exited with status {service.returncode}.")

    def _look_after_containers(self) -> None:
        if (listed := _get("containers/json")) is None:
            return
        if (running := [each["Id"] for each in listed]) != self.running:
            self.running = running
            RUNNING.write_text(json.dumps(running))
        self.checked = {
            each: self.checked.get(each) or threading.Thread(target=self._check_health, args=[each], daemon=True)
            for each in running
        }
        for thread in (each for each in self.checked.values() if not each.ident):
            thread.start()

    def _check_health(self, container: str) -> None:
        check = (_get(f"containers/{container}/json") or {}).get("Config", {}).get("Healthcheck") or {}
        if (check.get("Test") or ["NONE"])[0] == "NONE":
            return
        interval, starting_until = (check.get("Interval") or 30e9) / 1e9, time.monotonic()
        starting_until += (check.get("StartPeriod") or 0) / 1e9
        while self.checked.get(container) is threading.current_thread():
            is_healthy = (_get(f"containers/{container}/healthcheck") or {}).get("Status") == "healthy"
            time.sleep(min(interval, 5) if not is_healthy and time.monotonic() < starting_until else interval)


def _has_containers() -> bool:
    """Asking Podman would keep it from ever being idle."""
    return any(Path(RUNTIME, "crun").glob("*/status"))


def _get(path: str) -> Any:
    with suppress(OSError, ValueError, http.client.HTTPException), closing(http.client.HTTPConnection("d")) as client:
        client.sock = socket.socket(socket.AF_UNIX)
        client.sock.settimeout(600 if path.endswith("healthcheck") else 10)
        client.sock.connect(DOCKER_SOCKET)
        client.request("GET", f"/v5.0.0/libpod/{path}")
        answer = client.getresponse()
        return json.load(answer) if answer.status == 200 else None
    return None


COMMANDS = {"serve": _serve}
