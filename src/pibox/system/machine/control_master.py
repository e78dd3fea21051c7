"""One login to a host through the user's own `ssh`, which every step of a command then shares."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from pibox.core import process
from pibox.core.errors import Unreachable
from pibox.core.install_hints import local_install_hint
from pibox.system.machine import ssh_exec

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
