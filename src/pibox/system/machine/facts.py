"""Gathers facts about a machine, using only POSIX sh."""

import hashlib
import os
import posixpath
import sys
from dataclasses import dataclass
from pathlib import Path

from pibox.core.errors import Unreachable
from pibox.core.process import TimedOut
from pibox.system.machine import PROXIES, Machine

TIME_LIMIT = 60


@dataclass(frozen=True)
class Facts:
    system: str  # such as "Debian GNU/Linux 12 (bookworm)"
    kernel: str  # Linux, Darwin
    architecture: str
    base_library: str  # "glibc 2.36" or "macos 14.5", which decides what programs run there. Else empty
    user: str
    uid: int
    gid: int
    home: str
    data: str
    cache: str
    agent: str  # pi's folder
    variables: dict[str, str]  # the user's variables that hold no secret
    proxies: list[str]
    python: str | None  # the path of a Python 3.9 or later
    python_version: str | None  # its version, or else that of an older Python
    engine: str  # its version, or "missing", "denied" or "stopped". Empty where it was not asked
    free: int  # bytes, where the install or the engine's files go. Negative where df does not say
    installer: str | None
    workspace: str  # its real path
    folder_id: str  # empty where it does not exist

    @property
    def native_root(self) -> str:
        """The folder of the native install. Each of pi's agent folders has its own."""
        is_usual = self.agent == posixpath.join(self.home, ".pi/agent")
        suffix = "" if is_usual else f"-{hashlib.sha256(os.fsencode(self.agent)).hexdigest()[:8]}"
        return f"{self.data}/pibox/native{suffix}"


def gather_facts(machine: Machine, workspace: str, *, engine: bool) -> Facts:
    script = Path(__file__).with_suffix(".sh").read_text("utf-8")
    asked = f"{'python' if machine.host else ''} {'engine' if engine else ''}"
    arguments = ["sh", "-s", "--", workspace, asked, *PROXIES]
    try:
        done = machine.run(arguments, stdin=script.encode(), timeout=TIME_LIMIT, check=False)
    except TimedOut:
        hint = "Check whether a shell start-up file there waits for input, or whether `docker info` hangs."
        raise Unreachable("host-timeout", f"{machine.label} did not run a command in {TIME_LIMIT} s.", hint) from None
    *pairs, _ = os.fsdecode(done.stdout).split("\0")
    found = dict(pair.partition("=")[::2] for pair in pairs)
    if "end" not in found:
        hint = "pibox needs a login that may run commands, and a /bin/sh there."
        raise Unreachable("no-shell", f"{machine.label} does not run a command. {done.stderr_tail}".strip(), hint)
    home, data, cache, agent = (posixpath.normpath(found[name]) for name in ("home", "data", "cache", "agent"))
    return Facts(
        system=found["system"],
        kernel=found["kernel"],
        architecture=found["architecture"],
        base_library=found["base_library"],
        user=found["user"],
        home=home,
        data=data,
        cache=cache,
        agent=agent,
        workspace=posixpath.normpath(found["workspace"]),
        uid=int(found["uid"]),
        gid=int(found["gid"]),
        variables={name[1:]: value for name, value in found.items() if name.startswith("$") and value},
        proxies=[name for name in PROXIES if name in found],
        python=found.get("python") if machine.host else sys.executable,
        python_version=found.get("python_version"),
        engine=found.get("engine", ""),
        free=int(found["free"] or -1) * 1024,
        installer=found.get("installer"),
        folder_id=found.get("folder_id", ""),
    )
