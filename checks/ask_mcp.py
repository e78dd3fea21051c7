"""ask_mcp.py: runs on the target, has pi ask each MCP server for its tools, and prints the answers.

stdin has a line of JSON: whether to `connect` to remote servers, the user's `keys`, and the servers that extensions
have `registered`. Standard library of Python 3.9 only. No key, variable, header or address is printed.
"""

from __future__ import annotations

import base64
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from typing import Any

FIRST_PI = (0, 99)  # an older one would take `mcp list` for a prompt
TIME_LIMIT = 150  # pi gives each request 60 s
SIZE_LIMIT, ERROR_SHOWN = 2**20, 500
# pi has no way to ask only some servers. This holds for its own process, and not for those that it starts.
OFFLINE = b"""
import net from "node:net";
process.env.NODE_OPTIONS = process.env.NODE_OPTIONS.replace(/--import=data:\\S+$/, "");
net.Socket.prototype.connect = () => { throw new Error("no --connect"); };
"""


def run_pi(*arguments: str, **variables: str) -> str:
    """The output goes to a file, because a server may keep a pipe open."""
    environment = {**os.environ, **variables, "PI_OFFLINE": "1", "PI_TELEMETRY": "0"}
    with tempfile.TemporaryFile() as output:
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": subprocess.DEVNULL}
        pi = subprocess.Popen(["env", "pi", *arguments], env=environment, start_new_session=True, **streams)
        try:
            pi.wait(TIME_LIMIT)
        except subprocess.TimeoutExpired:
            os.killpg(pi.pid, signal.SIGTERM)
        output.seek(0)
        return output.read(16 * SIZE_LIMIT).decode("utf-8", "replace")


def written_in(file: str) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError, KeyError, RecursionError), open(file, "rb") as stream:
        return {name: dict(each) for name, each in dict(json.loads(stream.read(SIZE_LIMIT))["mcpServers"]).items()}
    return {}


def without_secrets(text: str, secrets: list[str]) -> str:
    text = re.sub(r"(?s)Unexpected token.*is not valid JSON", "It is not valid JSON", text)  # which quotes the file
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return re.sub(r"(https?://)(?:[^/\s]*@)?([^/\s?]+)\S*", r"\1\2", text)


def secrets_of(servers: list[dict[str, Any]], keys: dict[str, str]) -> list[str]:
    tables = [keys, *(each.get(name) for each in servers for name in ("env", "headers"))]
    values = [str(value) for table in tables if isinstance(table, dict) for value in table.values()]
    values += [word for each in servers for word in str(each.get("command")).split()[1:]]
    return [word for value in values for word in (value, *value.split()) if len(word) >= 8]


def cause_in(error: str) -> str:
    """pi adds the end of the server's stderr, which is mostly a stack."""
    first, *others = [line.strip() for line in error.splitlines() if line.strip()] or [""]
    telling = [line for line in others if re.search(r"(?i)^[\w. ]*error\b", line)] or others
    return ": ".join([first, *telling[-1:]])[:ERROR_SHOWN]


def ask(connect: bool, keys: dict[str, str], registered: dict[str, Any]) -> dict[str, Any]:
    agent = os.path.expanduser(os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent")
    files = list(filter(os.path.exists, (f"{agent}/mcp.json", ".pi/mcp.json")))
    if not (files or registered):
        return {"servers": [], "errors": []}
    if tuple(map(int, re.findall(r"\d+", run_pi("--version"))[:2])) < FIRST_PI:
        return {"servers": [], "errors": [], "is_too_old": True}
    written = [each for file in files for each in written_in(file).items()]
    offline = f"--import=data:text/javascript;base64,{base64.b64encode(OFFLINE).decode()}"
    variables = {**keys, **({} if connect else {"NODE_OPTIONS": f"{os.environ.get('NODE_OPTIONS', '')} {offline}"})}
    answers = [json.loads(run_pi("mcp", "list", "--json", **variables))] if files else []
    if more := {name: each for name, each in registered.items() if name not in dict(written) and "command" in each}:
        with tempfile.TemporaryDirectory() as folder:  # `pi mcp` loads no extension
            with open(f"{folder}/mcp.json", "w", encoding="utf-8") as file:
                json.dump({"mcpServers": more}, file)
            answers.append(json.loads(run_pi("mcp", "list", "--json", **variables, PI_CODING_AGENT_DIR=folder)))
    secrets = secrets_of([*(each for _, each in written), *more.values()], keys)
    servers = {}
    for each in (each for answer in reversed(answers) for each in answer["servers"] if each["enabled"]):
        is_unasked = not connect and re.match(r"(?i)https?://", each["transport"])
        servers[each["name"]] = {
            "name": each["name"],
            "state": "unasked" if is_unasked else each["state"],
            "tools": [
                name for name in each["tools"] if each.get("toolExposure", {}).get(name, each["exposure"]) != "hidden"
            ],
            "error": "" if is_unasked else cause_in(without_secrets(each.get("error", ""), secrets)),
        }
    return {
        "servers": list(servers.values()),
        "errors": [without_secrets(error, secrets)[:ERROR_SHOWN] for answer in answers for error in answer["errors"]],
        "off_for_the_adapter": [name for name, each in written if each.get("disabled") is True],
    }


if __name__ == "__main__":
    sys.stdout.write(json.dumps(ask(**json.loads(sys.stdin.readline()))) + "\n")
