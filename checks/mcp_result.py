"""What the MCP servers said when pi asked them."""

from __future__ import annotations

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from .expected import expected
from .probe_result import ProbeResult
from .verdicts import could_not_ask

TIME_LIMIT = 400  # ask_mcp.py gives up earlier


class McpResult:
    def __init__(self, probe_result: ProbeResult) -> None:
        report, wanted = probe_result.report or {}, expected().mcp
        registered = {each["name"]: json.loads(each["config"]) for each in report.get("mcp_servers", [])}
        answer = _ask(wanted["connect"], registered) if wanted and (registered or report.get("mcp_files")) else {}
        # Otherwise an extension such as pi-mcp-adapter reads the file, and may understand more of it.
        self.is_pis_own = any(each["name"] == "builtin:mcp" for each in report.get("extensions", []))
        off = [] if self.is_pis_own else answer.get("off_for_the_adapter", [])
        self.servers: list[dict[str, Any]] = [each for each in answer.get("servers", []) if each["name"] not in off]
        self.errors: list[str] = answer.get("errors", [])
        self.is_too_old: bool = answer.get("is_too_old", False)

    def having(self, state: str) -> list[dict[str, Any]]:
        return [each for each in self.servers if each["state"] == state]


def _ask(connect: bool, registered: dict[str, Any]) -> dict[str, Any]:
    """It does not go through the host's shell, where the keys would be in a command line."""
    request = {"connect": connect, "registered": registered, "keys": json.loads(os.environ["PIBOX_KEYS"])}
    script = Path(__file__).with_name("ask_mcp.py").read_text("utf-8")
    command = [*expected().command_prefix, expected().python, "-IS", "-c", script]
    done = subprocess.run(command, input=json.dumps(request).encode() + b"\n", capture_output=True, timeout=TIME_LIMIT)
    if done.returncode or not done.stdout.endswith(b"}\n"):
        could_not_ask("`pi mcp list` gave no answer in time. Run it in the box, to see which server it waits for.")
    return dict(json.loads(done.stdout))
