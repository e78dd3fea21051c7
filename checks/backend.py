"""A testinfra host reached through any command prefix, which tells "no" from "could not ask"."""

from __future__ import annotations

import secrets
import subprocess
from typing import Any

from testinfra.backend.base import BaseBackend
from testinfra.host import Host

from .verdicts import could_not_ask


class PrefixBackend(BaseBackend):  # type: ignore[misc]
    NAME = "pibox"

    def __init__(self, prefix: list[str]) -> None:
        super().__init__("target")
        self.prefix = prefix

    def run(self, command: str, *args: str, timeout: int = 60, **_: Any) -> Any:
        # testinfra's own backends take a stopped container's exit status for the command's.
        command, marker = self.get_command(command, *args), secrets.token_hex(8)
        script = f'sh -c "$1"; printf "{marker}%d" $?'
        try:
            done = subprocess.run(
                [*self.prefix, "sh", "-c", script, "sh", command],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=timeout,
            )
        except subprocess.TimeoutExpired:
            could_not_ask(f"No answer in {timeout} s.")
        before, found, status = done.stdout.rpartition(marker.encode())
        if not found or not status.isdigit():
            could_not_ask(f"The target did not answer: {self.decode(done.stderr or done.stdout).strip()[-300:]}")
        return self.result(int(status), command.encode(), before, done.stderr)

    def decode(self, data: bytes) -> str:
        return data.decode("utf-8", "replace")


def connect(prefix: list[str]) -> Host:
    backend = PrefixBackend(prefix)
    host = Host(backend)
    backend.set_host(host)
    return host
