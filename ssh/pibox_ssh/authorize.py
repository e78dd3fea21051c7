"""The jump key's line in authorized_keys."""

from __future__ import annotations

import re

_KEY = re.compile(r"(ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI[A-Za-z0-9+/]{43})(?: [^\r\n]*)?")
DESTINATION = re.compile(r"(\*|[\w.-]+|\[[0-9a-fA-F:]+\]):(\*|[1-9]\d{0,4})", re.ASCII)


def is_destination(text: str) -> bool:
    """Whether the text is valid in permitopen. sshd ignores the whole line if it is not."""
    found = DESTINATION.fullmatch(text)
    return found is not None and (found[2] == "*" or int(found[2]) <= 65535)


def checked_key(text: str) -> str:
    """Returns the bare public key. The agent could have added options or a second line to it."""
    found = _KEY.fullmatch(text.strip())
    if not found:
        raise ValueError("it is not one ed25519 public key")
    return found[1]


def line_for(key: str, marker: str, *, shell: bool, destinations: list[str]) -> str:
    # `restrict` alone blocks jumps. Without permitopen the key reaches Unix sockets, Docker's among them.
    # permitlisten="none" would break the key, so it names a port that a user cannot bind.
    options = ["restrict", "pty", "port-forwarding"] if shell else ["restrict", "port-forwarding", 'command="false"']
    if not shell:
        options += ['permitlisten="127.0.0.1:1"', *(f'permitopen="{each}"' for each in destinations)]
    return f"{','.join(options)} {key} {marker}"


def find(content: bytes, marker: str) -> str | None:
    return next((line.decode("utf-8", "replace").strip() for line in content.splitlines() if _is(line, marker)), None)


def with_line(content: bytes, marker: str, line: str | None) -> bytes:
    """Replaces the box's line. It is found by its comment, because the box could present one of the user's keys."""
    kept = b"".join(each for each in content.splitlines(keepends=True) if not _is(each, marker))
    if line is None:
        return kept
    return kept + (b"" if kept.endswith(b"\n") or not kept else b"\n") + line.encode() + b"\n"


def _is(line: bytes, marker: str) -> bool:
    return line.split()[-1:] == [marker.encode()] and not line.lstrip().startswith(b"#")
