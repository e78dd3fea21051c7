"""What the gateway has allowed and denied. It holds hosts and ports, and no path, header or body."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pibox.core.files import write_atomically
from pibox.project.config.destinations import DEFAULT_PORTS, Destination, parse_destination
from pibox.project.workspace import Workspace
from pibox.system.engine import labels, owned
from pibox.targets.container.network import rules, running_gateway
from pibox.targets.container.network.gateway_files import MARK

KEPT = 50_000
VERIFY_DOMAIN = ".pibox-verify.invalid"


class Row(NamedTuple):
    host: str
    port: int
    verdict: str  # allowed or denied. For a provider: keyed, failed if it gave no answer, or refused by the gateway
    requests: int
    last: int  # seconds since 1970
    allow: list[str]  # the entries that would let a denied one through


def _file(workspace: Workspace) -> Path:
    return workspace.box_state / "network.log"


def _lines(workspace: Workspace) -> list[bytes]:
    earlier = _file(workspace).read_bytes() if _file(workspace).exists() else b""
    now = workspace.engine.run("logs", running_gateway.name_of(workspace.name), check=False).stdout
    return [line for line in (earlier + now).splitlines(keepends=True) if line.startswith(MARK.encode())]


def remove_gateway(workspace: Workspace) -> None:
    """Removes the gateway, and keeps what it logged."""
    if workspace.engine.api.container(running_gateway.name_of(workspace.name)):
        write_atomically(_file(workspace), b"".join(_lines(workspace)[-KEPT:]))
        owned.remove_container(workspace.engine, labels.RELAY, running_gateway.name_of(workspace.name))


def rows(workspace: Workspace, configured: Sequence[Destination] = ()) -> list[Row]:
    """Leaves out the denials of a host that has since been allowed. `configured` stands in for a stopped gateway."""
    allowed = running_gateway.allowed_by(workspace.engine, workspace.name)
    allowed = list(configured) if allowed is None else allowed
    counts, last = Counter[tuple[str, int, str]](), {}
    for line in _lines(workspace):
        match = re.fullmatch(rf"{MARK} (\d+)\S* (\S+) \[?(\S+?)\]? (\d+)\s*", line.decode("utf-8", "replace"))
        if match and match[3] != "-" and not match[3].endswith(VERIFY_DOMAIN):
            key = match[3], int(match[4]), _verdict(match[2])
            counts[key] += 1
            last[key] = int(match[1])
    found = [
        Row(*key, counts[key], last[key], _lacking(workspace, *key[:2], allowed) if key[2] == "denied" else [])
        for key in counts
    ]
    found = [row for row in found if row.verdict != "denied" or row.allow or not _takes(allowed, row.host, row.port)]
    return sorted(found, key=lambda row: (row.verdict == "denied", row.last))


def _verdict(logged: str) -> str:
    """nginx logs KEY or REFUSED, with the status. The other words are squid's."""
    if logged.startswith("KEY"):
        return "failed" if logged in ("KEY_502", "KEY_504") else "keyed"
    if logged.startswith("REFUSED"):
        return "refused"
    return "denied" if "DENIED" in logged else "allowed"


def _takes(allowed: list[Destination], host: str, port: int) -> bool:
    return any(each.takes(host, port) for each in allowed)


def _lacking(workspace: Workspace, host: str, port: int, allowed: list[Destination]) -> list[str]:
    """Returns the entries that would allow a request. Only allowed names are resolved: the agent chose the others."""
    hosts = [host]
    if _takes(allowed, host, port):
        output = workspace.engine.run(
            "exec", running_gateway.name_of(workspace.name), "getent", "ahosts", host, check=False
        ).text
        addresses = (Destination(line.split()[0], None).address for line in output.splitlines() if line.strip())
        closed = rules.forbidden(allowed)
        hosts = list(dict.fromkeys(str(a) for a in addresses if a and any(a in network for network in closed)))
    with suppress(ValueError):
        return [
            str(parse_destination(str(Destination(each, None if port in DEFAULT_PORTS else port)))) for each in hosts
        ]
    return []
