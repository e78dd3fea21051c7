"""Has the real ssh say which lines it rejects."""

from __future__ import annotations

import os
import re
import subprocess

from .parse import Line, encode

TIME_LIMIT = 5
ROUNDS = 50  # ssh names most faults all at once, and stops at a few


def ssh_error(config: str) -> str | None:
    """Returns ssh's error for a config, or None if ssh accepts it. It connects to nothing."""
    command = ["ssh", "-G", "-T", "-F", config, "-o", "CanonicalizeHostname=no", "pibox.invalid"]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIME_LIMIT)
    except subprocess.TimeoutExpired:
        return f"ssh -G did not finish in {TIME_LIMIT} s"
    return done.stderr.decode("utf-8", "replace").replace("\r", "").strip() if done.returncode else None


def without_rejected(parts: list[list[Line]], scratch: str, notes: list[str]) -> list[list[Line]]:
    """One file serves for all parts, since whether ssh accepts a line does not depend on where it stands."""
    lines = [line for part in parts for line in part]
    try:
        for _ in range(ROUNDS):
            with open(scratch, "wb") as file:
                file.write(encode([_harmless(line) for line in lines]))
            stderr = ssh_error(scratch)
            if stderr is None:
                rest = iter(lines)
                return [[next(rest) for _ in part] for part in parts]
            rejected = dict(reversed(re.findall(rf"{re.escape(scratch)}:? line (\d+): (.*)", stderr)))
            rejected = rejected or {str(_first_rejected(lines, scratch) + 1): stderr.splitlines()[-1]}
            for number, why in sorted(rejected.items(), key=lambda item: int(item[0])):
                line = lines[int(number) - 1]
                notes.append(f"{line.origin}: dropped `{line.text.strip()}`: ssh in the box says: {why.rstrip('.')}.")
                lines[int(number) - 1] = line.dropped()
    finally:
        os.unlink(scratch)
    raise OSError(0, f"ssh still rejects it after {ROUNDS} rounds of corrections")


def _first_rejected(lines: list[Line], scratch: str) -> int:
    """Finds the first rejected line by bisection, for an error that has no line number."""
    accepted, rejected = 0, len(lines)
    while rejected - accepted > 1:
        middle = (accepted + rejected) // 2
        with open(scratch, "wb") as file:
            file.write(encode([_harmless(line) for line in lines[:middle]]))
        accepted, rejected = (accepted, middle) if ssh_error(scratch) else (middle, rejected)
    return accepted


def _harmless(line: Line) -> str:
    """A start must not run, or wait for, the commands of `Match exec`."""
    if line.keyword == "include":
        return ""
    if line.keyword == "match":  # quotes may stand anywhere in a word
        return re.sub(r"""(?i)e(["']*)x(["']*)e(["']*)c""", r"u\1s\2e\3r", line.text)
    return line.text
