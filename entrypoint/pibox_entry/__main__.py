"""The one way into this package.

NAME ARGUMENT...   runs a command, which has stdin and stdout to itself
--call NAME        reads {"protocol", "arguments"} from one line of stdin, and prints {"result"} or {"error"}
"""

from __future__ import annotations

import json
import sys
from importlib import import_module
from typing import Any

from .protocol import CALL, NUMBER, OTHER_PROTOCOL, EntryError

# A command's name is GROUP.FUNCTION. Each group's module lists its functions in COMMANDS.
GROUPS = {
    "converge": "converge.commands",
    "clone": "pod_clone",
    "copy": "transfer.copying",
    "desktop": "desktop",
    "docker": "docker_api",
    "guard": "guard.main",
    "in-place": "in_place",
    "keeper": "snapshots.keeper",
    "checkpoints": "snapshots.commands",
    "store": "snapshots.relocation",
    "logins": "login_helper",
    "keys": "readers.logins",
    "transcripts": "readers.transcripts",
    "native": "native.commands",
    "run": "runs.commands",
    "job": "runs.in_pod",
    "swap": "transfer.swap",
    "transfer": "transfer.commands",
    "vendor": "vendor.__main__",
}


def _function(name: str) -> Any:
    group, _, function = name.partition(".")
    if group not in GROUPS:  # a newer pibox asks
        sys.exit(OTHER_PROTOCOL)
    return import_module(f"pibox_entry.{GROUPS[group]}").COMMANDS[function]


def answer(name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    try:
        return {"result": _function(name)(**arguments)}
    except EntryError as error:
        if not error.code:
            raise
        return {"error": {"code": error.code, "message": str(error)}}


def _call(name: str) -> None:
    request = json.loads(sys.stdin.buffer.readline())
    if request["protocol"] != NUMBER:
        sys.exit(OTHER_PROTOCOL)
    sys.stdout.write(json.dumps(answer(name, request["arguments"])) + "\n")
    sys.stdout.flush()


def main(name: str, *arguments: str) -> None:
    try:
        if name == CALL:
            _call(*arguments)
        else:
            _function(name)(*arguments)
    except EntryError as error:
        sys.exit(str(error))
    except OSError as error:
        from .report import cause_of

        sys.exit(f"{error.filename}: {cause_of(error)}." if error.filename else f"{error}.")
