"""A host as the machine that a command works on. All its steps share one login through the user's own `ssh`."""

import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pibox.core import process
from pibox.core.errors import StepFailed, Unreachable
from pibox.core.install_hints import local_install_hint
from pibox.core.process import Done, Input, LastOutput
from pibox.system.machine import Machine, ssh_exec
from pibox.system.machine.facts import Facts
from pibox.system.machine.uploads import Uploads

LOGIN_TIME, PROMPT_TIME = 25, 180
# These turn off settings of an interactive Host block that would disturb a command.
PLAIN = ("RemoteCommand=none", "ClearAllForwardings=yes", "PermitLocalCommand=no", "EscapeChar=none", "ForwardX11=no")
MASTER = ("ControlMaster=yes", "ControlPersist=no", "ServerAliveInterval=5", "ServerAliveCountMax=3")
# If the shared connection is gone, a step must fail rather than log in again.
CLIENT = ("ControlMaster=no", "ProxyCommand=false", "BatchMode=yes", "CanonicalizeHostname=no")
# ssh exits 255 for all of these, so only its words tell them apart.
REFUSALS = (
    ("REVOKED", "host-key-changed", "Its host key is marked as revoked.", "Ask its owner for the new key."),
    (
        "IDENTIFICATION HAS CHANGED",
        "host-key-changed",
        "A host key has changed, as it would if someone were intercepting the connection.",
        "If you expected this, `{ssh}` shows how to remove the old key.",
    ),
    ("Host key verification failed", "host-key-unknown", "A host key is unknown.", "Check and accept it with: {ssh}"),
    ("Permission denied (", "login-refused", "The login was refused.", "Load your key, and try: {ssh} true"),
    ("Too many authentication", "login-refused", "The login was refused.", "Name its IdentityFile in your ssh config."),
    ("", "host-unreachable", "It cannot be reached.", "See whether this works: {ssh} true"),
)
# The file lasts as long as this script's stdin, so it also goes when pibox is killed or the link drops.
HOLD = """
umask 077
for memory in "${XDG_RUNTIME_DIR:-}" /dev/shm "${TMPDIR:-/tmp}"; do [ ! -w "$memory" ] || break; done
folder=$(mktemp -d "$memory/pibox.XXXXXXXX") || exit
trap 'rm -rf "$folder"' EXIT
trap exit HUP TERM PIPE
IFS= read -r content && printf "$content" >"$folder/file" && echo "$folder/file" && cat >/dev/null
"""


def _options(settings: tuple[str, ...]) -> list[str]:
    return [f"-o{setting}" for setting in settings]


class ControlMaster:
    def __init__(self, name: str, destination: str, config: Path | None, *, may_prompt: bool) -> None:
        self.name, self.destination, self.config, self.may_prompt = name, destination, config, may_prompt
        self._ssh = ["ssh", *(["-F", str(config)] if config else [])]
        self._master: subprocess.Popen[bytes] | None = None
        self._folder: Path | None = None
        self._socket: list[str] = []
        self.lost = False

    def start(self, *, anew: bool = False) -> None:
        """Starts the login without waiting for it. If the user has an open ControlMaster, that is used instead."""
        if not shutil.which("ssh"):
            raise Unreachable("no-ssh", "There is no `ssh` on PATH.", local_install_hint("ssh"))
        self.lost = False
        if not anew and (own := self._users_master()):
            self._socket = ["-S", own.replace("%", "%%")]
            return
        self._folder = Path(tempfile.mkdtemp(prefix="pibox-", dir="/tmp"))  # a socket's path must be short
        self._socket = ["-S", str(self._folder / "master")]
        options = _options((*PLAIN, *MASTER, "ConnectTimeout=15", *([] if self.may_prompt else ["BatchMode=yes"])))
        # It lasts until its stdin closes, so it never outlives pibox. Ctrl-C must leave it for the clean-up.
        command = [*self._ssh, *self._socket, *options, "-T", "--", self.destination, "exec cat"]
        with (self._folder / "stderr").open("wb") as output:
            self._master = subprocess.Popen(
                ["/bin/sh", "-c", 'trap "" INT; exec "$@"', "sh", *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=output,
                start_new_session=not self.may_prompt,  # a jump host does not inherit BatchMode
                env=os.environ | ({} if self.may_prompt else {"SSH_ASKPASS_REQUIRE": "never"}),
            )

    def _users_master(self) -> str | None:
        shown = self._ask(*self._ssh, "-G", "-T", "--", self.destination).text
        path = next(
            (line.removeprefix("controlpath ") for line in shown.splitlines() if line.startswith("controlpath ")), ""
        )
        is_running = os.path.exists(path) and not self._ask(*self._ssh, "-Ocheck", "--", self.destination).status
        return path if is_running else None

    def _ask(self, *command: str) -> process.Done:
        try:
            return process.run(command, timeout=LOGIN_TIME, check=False)
        except process.TimedOut:
            return process.Done(command, ssh_exec.LOST, b"", b"")

    def wait(self) -> None:
        limit = PROMPT_TIME if self.may_prompt else LOGIN_TIME
        deadline = time.monotonic() + limit
        while self._master and self._folder and not (self._folder / "master").exists():
            if self._master.poll() is not None:
                raise self._refusal((self._folder / "stderr").read_text("utf-8", "replace"))
            if time.monotonic() > deadline:
                raise self._refusal(f"The login did not finish in {limit} s.")
            time.sleep(0.003)

    def _refusal(self, output: str) -> Unreachable:
        _, code, cause, hint = next(row for row in REFUSALS if row[0] in output)
        lines = [line.strip() for line in output.splitlines() if line.strip() and not line.startswith(("@", "debug"))]
        message = f"Could not log in to {self.name}. {cause} ssh said:"
        ssh = shlex.join([*self._ssh, self.destination])
        return Unreachable(code, "\n  ".join([message, *lines[-4:]]), hint.format(ssh=ssh), unchanged=True)

    def prefix(self, *, terminal: bool = False) -> list[str]:
        settings = {"ssh": self._client, "destination": self.destination, "terminal": terminal}
        return [sys.executable, "-IS", ssh_exec.__file__, json.dumps({**settings, "watch": self._master is None})]

    def marked(self, command: list[str], marker: str) -> list[str]:
        """Returns a command line that prints `marker` on both streams of the host, and then runs the command."""
        script = ssh_exec.marked(command, marker)
        if self._master:
            return [*self._client, "-T", "--", self.destination, ssh_exec.for_any_shell(script)]
        return [*self.prefix(), "sh", "-c", script]

    @property
    def _client(self) -> list[str]:
        return [*self._ssh, *self._socket, *_options((*PLAIN, *CLIENT))]

    def require(self) -> None:
        if self.lost or self._ask(*self.prefix(), "true").status:
            self.lost = True
            hint = "Whatever was set up there before still works. Run the command again to finish."
            raise Unreachable("link-dropped", f"The connection to {self.name} dropped.", hint)

    def close(self) -> None:
        self.lost = True
        if self._master:
            self._master.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._master.communicate(timeout=5)
            self._master.kill()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)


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
        holder = self.spawn(["sh", "-c", HOLD], stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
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
