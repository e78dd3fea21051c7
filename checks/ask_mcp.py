"""ask_mcp.py FILE...: runs on the target, and prints what is wrong in each mcp.json that exists. It starts no server.

Standard library of Python 3.9 only. No value of a file is printed except a program's name, as a value may be a key.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
from collections.abc import Iterator
from typing import Any

SIZE_LIMIT = 2**20


def problems_in(file: str) -> Iterator[str]:
    try:
        with open(file, "rb") as stream:
            content = stream.read(SIZE_LIMIT + 1)
        if len(content) > SIZE_LIMIT:
            yield "it is over the limit of 1 MiB"
            return
        config = json.loads(content.decode("utf-8-sig", "replace"))
    except (OSError, ValueError, RecursionError) as error:
        yield f"pi cannot read it, so none of its servers starts: {error}"
        return
    servers = config.get("mcpServers", {}) if isinstance(config, dict) else None
    if not isinstance(servers, dict):
        yield 'it needs an object under "mcpServers"'
        return
    for name, server in servers.items():
        if problem := problem_with(server):
            yield f"the server {name} {problem}"


def problem_with(server: Any) -> str | None:
    if not isinstance(server, dict):
        return "is not an object"
    command = server.get("command")
    if server.get("enabled") is False or server.get("disabled") is True or command is None:
        return None
    if not isinstance(command, str):
        return "has a command that is not text"
    if "$" in command:
        return None  # pi fills that in from variables which the checks do not get
    variables = server.get("env") if isinstance(server.get("env"), dict) else {}
    program = os.path.expanduser(command)
    if "/" in program:
        program = os.path.join(os.path.expanduser(str(server.get("cwd") or ".")), program)
    if shutil.which(program) or "PATH" in (variables or {}):
        return None
    if re.search(r"\s", command):
        return f'has arguments in its command. Keep only "{command.split()[0]}" there, and move the rest to args'
    return f"needs the program {command}, which is not there"


if __name__ == "__main__":
    json.dump({file: list(problems_in(file)) for file in sys.argv[1:] if os.path.isfile(file)}, sys.stdout)
