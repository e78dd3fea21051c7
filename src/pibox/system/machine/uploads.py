"""Sends files to a machine. Each is cached there under its digest, so no file is sent twice."""

import logging
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from pibox.core.content import Content, digest, size_of, tar_of
from pibox.core.errors import StepFailed
from pibox.system.machine import Machine

log = logging.getLogger(__name__)
TIME_LIMIT = 3600
KEPT_DAYS = 60
LACKING = """
cd "$1" 2>/dev/null || exec cat
while read -r name; do [ -f "$name" ] && touch "$name" || echo "$name"; done
"""
# A file gets its name only after the whole stream has arrived.
RECEIVE = f"""
set -e
umask 077
mkdir -p "$1"
cd "$1"
find . -type f -mtime +{KEPT_DAYS} -exec rm -f {{}} +
find . -maxdepth 1 -name '.????.??????' -mtime +0 -exec rm -rf {{}} + # what a killed command left
part=$(mktemp -d .part.XXXXXX)
trap 'rm -rf "$part"' EXIT
trap 'exit 1' HUP TERM PIPE
tar -xmof - -C "$part"
rm "$part/whole"
mv "$part"/* .
"""


def disk_full(machine: Machine, detail: str) -> StepFailed:
    hint = "What was set up before still works. Free some space, and run this again."
    return StepFailed("disk-full", f"The disk of {machine.label} is full: {detail}", hint)


class Uploads:
    def __init__(self, machine: Machine, cache: str) -> None:
        self.machine, self.folder = machine, f"{cache}/pibox/uploads"

    def path(self, content: Content) -> str:
        return f"{self.folder}/{digest(content)}"

    def send(self, contents: Iterable[Content]) -> None:
        by_name = {digest(content): content for content in contents}
        lacking = self._sh(LACKING, "".join(f"{name}\n" for name in by_name).encode()).split() if by_name else []
        if not lacking:
            return
        files = {name: by_name[name] for name in lacking}
        if self.machine.host:
            count = "1 file" if len(files) == 1 else f"{len(files)} files"
            log.info("Sending %s, %.1f MiB", count, sum(map(size_of, files.values())) / 2**20)
        with tar_of({**files, "whole": b""}) as stream:
            self._sh(RECEIVE, stream)

    @contextmanager
    def laid_out(self, files: Mapping[str, Content]) -> Iterator[str]:
        """Yields a temporary folder on the machine that holds these files."""
        self.send(files.values())
        folders = {str(Path(name).parent) for name in files}
        lines = ["set -e", "umask 022", 'folder=$(mktemp -d "$1/.laid.XXXXXX")', 'cd "$folder"']
        lines += [shlex.join(["mkdir", "-p", *folders])]
        lines += [f"cat ../{digest(content)} >{shlex.quote(name)}" for name, content in files.items()]
        folder = self._sh('exec sh -s -- "$1"', "\n".join([*lines, "pwd"]).encode()).rstrip("\n")
        try:
            yield folder
        finally:
            self.machine.run(["rm", "-rf", folder], timeout=120, check=False)

    def clear(self) -> None:
        self._sh('rm -rf "$1"; rmdir "${1%/*}" 2>/dev/null; true', b"")

    def _sh(self, script: str, stdin: bytes | IO[bytes]) -> str:
        command = ["env", "LC_ALL=C", "sh", "-c", script, "sh", self.folder]
        done = self.machine.run(command, stdin=stdin, timeout=TIME_LIMIT, check=False)
        if done.status:
            output = done.stderr_tail
            if any(words in output for words in ("No space left", "quota exceeded", "Wrote only")):
                raise disk_full(self.machine, f"{self.folder} has no room.")
            raise StepFailed("upload", f"{self.folder} on {self.machine.label} cannot be written: {output[-500:]}")
        return done.stdout.decode()
