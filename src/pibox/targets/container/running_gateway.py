"""Reads and changes the config of a gateway that runs, and reads its log, which has only hosts and ports."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pibox.core.content import tar_of
from pibox.core.errors import PiboxError, StepFailed
from pibox.core.files import write_atomically
from pibox.project.config.entries import DEFAULT_PORTS, Destination, parse_destination
from pibox.project.workspace import Workspace
from pibox.system.engine import Engine, labels, owned
from pibox.targets.container import relay, rules
from pibox.targets.container.gateway_files import FOLDER, MARK, Files

SCRIPT = "/opt/pibox/bin/gateway"
RESTARTED = "The gateway has been restarted, and has lost its config and keys."
ABSENT = 3
READ = f'[ -e "$1" ] || exit {ABSENT}; exec cat "$1"'
KEPT = 50_000
VERIFY_DOMAIN = ".pibox-verify.invalid"


def name_of(box: str) -> str:
    return f"{box}-{relay.GATEWAY}"


def read(engine: Engine, box: str, file: str) -> bytes | None:
    """Returns None if the gateway does not run, or does not have the file yet."""
    done = engine.run("exec", name_of(box), "sh", "-c", READ, "sh", f"{FOLDER}/{file}", check=False)
    if done.status not in (0, ABSENT) and (found := engine.api.container(name_of(box))) and found.running:
        raise engine.failure(done)
    return None if done.status else done.stdout


def allowed_by(engine: Engine, box: str) -> list[Destination] | None:
    """Returns None if the box has no gateway that runs."""
    found = engine.api.container(name_of(box))
    if not (found and found.running):
        return None
    listed = read(engine, box, "allowed")
    return None if listed is None else list(map(parse_destination, listed.decode().split()))


def held_keys(engine: Engine, box: str) -> dict[str, str]:
    done = engine.run("exec", name_of(box), "sh", "-c", f"cd {FOLDER} && grep -H . key-*", check=False)
    return dict(re.findall(r'(?m)^key-(\w+):set \$key "(.+)";$', done.text))


def replace_key(engine: Engine, box: str, old: str, new: str) -> None:
    """With an empty `new`, the gateway refuses the requests that needed the old one."""
    if names := [name for name, key in held_keys(engine, box).items() if key == old]:
        load(engine, box, {f"key-{name}": f'set $key "{new}";\n'.encode() for name in names})


def load(engine: Engine, box: str, files: Files) -> None:
    """Sends the files through stdin, and returns once they apply. Connections that are open stay open."""
    try:
        with tar_of(files) as archive:
            engine.run("exec", "-i", name_of(box), SCRIPT, "load", stdin=archive, timeout=90)
    except PiboxError:
        engine.require()
        output = engine.run("logs", "--tail=10", name_of(box), check=False).stderr_tail
        raise StepFailed("gateway", f"The gateway did not start, so the box has no network. {output}".strip()) from None


class LoggedRequest(NamedTuple):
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
    now = workspace.engine.run("logs", name_of(workspace.name), check=False).stdout
    return [line for line in (earlier + now).splitlines(keepends=True) if line.startswith(MARK.encode())]


def remove_gateway(workspace: Workspace) -> None:
    """Removes the gateway, and keeps what it logged."""
    if workspace.engine.api.container(name_of(workspace.name)):
        write_atomically(_file(workspace), b"".join(_lines(workspace)[-KEPT:]))
        owned.remove_container(workspace.engine, labels.RELAY, name_of(workspace.name))


def logged_requests(workspace: Workspace, configured: Sequence[Destination] = ()) -> list[LoggedRequest]:
    """Leaves out the denials of a host that has since been allowed. `configured` stands in for a stopped gateway."""
    allowed = allowed_by(workspace.engine, workspace.name)
    allowed = list(configured) if allowed is None else allowed
    counts, last = Counter[tuple[str, int, str]](), {}
    for line in _lines(workspace):
        match = re.fullmatch(rf"{MARK} (\d+)\S* (\S+) \[?(\S+?)\]? (\d+)\s*", line.decode("utf-8", "replace"))
        if match and match[3] != "-" and not match[3].endswith(VERIFY_DOMAIN):
            key = match[3], int(match[4]), _verdict(match[2])
            counts[key] += 1
            last[key] = int(match[1])
    found = [
        LoggedRequest(
            *key, counts[key], last[key], _lacking(workspace, *key[:2], allowed) if key[2] == "denied" else []
        )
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
        output = workspace.engine.run("exec", name_of(workspace.name), "getent", "ahosts", host, check=False).text
        addresses = (Destination(line.split()[0], None).address for line in output.splitlines() if line.strip())
        closed = rules.forbidden(allowed)
        hosts = list(dict.fromkeys(str(a) for a in addresses if a and any(a in network for network in closed)))
    with suppress(ValueError):
        return [
            str(parse_destination(str(Destination(each, None if port in DEFAULT_PORTS else port)))) for each in hosts
        ]
    return []
