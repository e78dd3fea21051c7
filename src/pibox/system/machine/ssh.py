"""A host as the machine that a command works on."""

import os
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from pibox.core.errors import StepFailed
from pibox.core.process import Done, Input, LastOutput
from pibox.system.machine import Machine, ssh_exec
from pibox.system.machine.control_master import ControlMaster
from pibox.system.machine.facts import Facts
from pibox.system.machine.uploads import Uploads

# The file lasts as long as this script's stdin, so it also goes when pibox is killed or the link drops.
HOLD = """
umask 077
for memory in "${XDG_RUNTIME_DIR:-}" /dev/shm "${TMPDIR:-/tmp}"; do [ ! -w "$memory" ] || break; done
folder=$(mktemp -d "$memory/pibox.XXXXXXXX") || exit
trap 'rm -rf "$folder"' EXIT
trap exit HUP TERM PIPE
IFS= read -r content && printf "$content" >"$folder/file" && echo "$folder/file" && cat >/dev/null
"""


class Remote(Machine):
    facts: Facts

    def __init__(self, master: ControlMaster) -> None:
        self.master, self.host = master, master.name
        self._real_paths: dict[str, str | None] = {}
        self._identities: dict[str, tuple[str, str]] = {}

    @property
    def ids(self) -> tuple[int, int]:
        return self.facts.uid, self.facts.gid

    @property
    def proxies(self) -> list[str]:
        return self.facts.proxies

    def prefix(self, *, terminal: bool = False) -> list[str]:
        return self.master.prefix(terminal=terminal)

    def run(self, command: Sequence[str], *, stdin: Input = b"", timeout: float, check: bool = True) -> Done:
        from pibox.system.machine import fabric_runner

        if self.master.lost:
            self.require()
        done = fabric_runner.run(self.master, command, stdin, timeout)
        if done.status == ssh_exec.LOST:
            self.require()
        return done.checked() if check else done

    def connect(self, command: Sequence[str]) -> socket.socket:
        if self.master.lost:
            self.require()
        return super().connect(command)

    def real_path(self, path: str) -> str | None:
        if path not in self._real_paths:
            done = self.run(["sh", "-c", '[ -e "$1" ] && readlink -f "$1"', "sh", path], timeout=60, check=False)
            self._real_paths[path] = os.fsdecode(done.stdout).removesuffix("\n") or None
        return self._real_paths[path]

    def is_gone(self, path: str) -> bool:
        script = 'up=$1; until [ -e "$up" ]; do up=$(dirname "$up"); done; [ "$up" != "$1" ] && [ -x "$up" ]'
        return not self.run(["sh", "-c", script, "sh", path], timeout=60, check=False).status

    def identify(self, path: str) -> tuple[str, str] | None:
        if path in self._identities:
            return self._identities[path]
        script = 'ls -dLi "$1" | head -n 1 && readlink -f "$1"'
        done = self.run(["sh", "-c", script, "sh", path], timeout=60, check=False)
        listed, _, real = os.fsdecode(done.stdout).removesuffix("\n").partition("\n")
        if real:
            self._identities[path] = real, listed.split()[0]
        return self._identities.get(path)

    def forget_paths(self) -> None:
        self._real_paths.clear()
        self._identities.clear()

    def port_may_be_free(self, port: int) -> bool:
        return True

    def require(self) -> None:
        self.master.require()

    @contextmanager
    def private_file(self, content: bytes = b"") -> Iterator[str]:
        pipe = subprocess.PIPE
        command = [*self.prefix(), "sh", "-c", HOLD]
        holder = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
        assert holder.stdin and holder.stdout
        errors = LastOutput(holder.stderr)
        try:
            with suppress(BrokenPipeError):
                holder.stdin.write(f"{ssh_exec.escaped(content)}\n".encode())
                holder.stdin.flush()
            if not (path := holder.stdout.readline().decode().rstrip("\n")):
                self.require()
                raise StepFailed("host-temp", f"No temporary file can be made on {self.host}: {errors.text()}")
            yield path
        finally:
            with suppress(subprocess.TimeoutExpired, BrokenPipeError):
                holder.stdin.close()
                holder.wait(5)
            holder.terminate()


def clear_uploads(machine: Machine) -> None:
    if isinstance(machine, Remote):
        Uploads(machine, machine.facts.cache).clear()
