"""Checks SSH in the box with `ssh -G`. Only --connect opens a connection."""

from __future__ import annotations

import re
import shlex
from collections import defaultdict
from pathlib import Path

import pytest
from testinfra.host import Host

from .expected import advise, expected
from .verdicts import Say, fail, skipped, warn

SIDECAR = "~/.ssh-local/config"
ANY_NAME = "any-other-host.invalid"
PATH_LIMIT = 90
COMPARED = 20  # aliases that are resolved through the sidecar's path as well as by plain ssh
RESOLVE = f"""
resolve() {{ {{ ssh -G -T -o CanonicalizeHostname=no "$@" 2>&1 || echo rejected; }} | awk '!seen[$0]++'; }}
count=0
for alias; do
    plain=$(resolve -- "$alias")
    printf '\\0%s\\n' "$plain"
    path=$(printf '%s\\n' "$plain" | sed -n 's/^controlpath //p')
    [ -z "$path" ] || [ -w "${{path%/*}}" ] || echo unwritable
    [ $((count += 1)) -gt {COMPARED} ] || [ "$plain" = "$(resolve -F {SIDECAR} -- "$alias")" ] || echo differs
done
"""
Resolved = dict[str, dict[str, str]]
pytestmark = pytest.mark.skipif(expected().native is not None, reason="a native install uses the user's own ssh")


def _aliases(text: str) -> list[str]:
    lines = re.findall(r"(?im)^[ \t\ufeff]*host[ \t=]+([^#\r\n]*)", text)
    return [name.strip('"') for line in lines for name in line.split() if re.fullmatch(r'"?\w[\w.-]*"?', name)]


def _hosts_aliases() -> list[str]:
    """Returns the aliases in the user's own ssh config, not in the box's copy of it."""
    names = [name for file in expected().ssh.configs for name in _aliases(Path(file).read_text("utf-8", "replace"))]
    return list(dict.fromkeys(names))


@pytest.fixture(scope="module")
def resolved(host: Host) -> Resolved:
    own = _aliases(host.run("cat ~/.ssh/config").stdout)
    names = list(
        dict.fromkeys([ANY_NAME, *(["host", "mac"] if expected().ssh.host_access else []), *own, *_hosts_aliases()])
    )
    output = host.run(f"set -- {shlex.join(names)}\n{RESOLVE}", timeout=60 + len(names)).stdout
    answers = zip(names, output.split("\0")[1:], strict=True)
    return {
        name: {"output": text, **dict(line.partition(" ")[::2] for line in text.splitlines())} for name, text in answers
    }


def check_aliases(host: Host, resolved: Resolved, say: Say) -> None:
    for name, options in resolved.items():
        if "rejected" in options:
            fail(f"`ssh -G {name}` fails: {options['output'].splitlines()[0]}")
    if differing := [name for name, options in resolved.items() if "differs" in options]:
        fail(f"Plain ssh and `ssh -F {SIDECAR}` disagree about {', '.join(differing)}. Run `{advise('recreate')}`.")
    if wanted := _hosts_aliases():
        known = set(_aliases(host.run("cat /dev/shm/pibox/ssh/config-*").stdout))
        if missing := [name for name in wanted if name not in known]:
            fail(
                f"The box does not know {', '.join(missing[:10])}. To copy your ssh config again, run `{advise('up')}`."
            )
    if expected().ssh.host_access and resolved["host"]["hostname"] == "host":
        fail(f"The box does not know the alias `host`. Run `{advise('up')}`.")
    say(f"{len(resolved) - 1} aliases resolve")


def check_control_paths(resolved: Resolved, say: Say) -> None:
    users = defaultdict(list)
    for name, options in resolved.items():
        if path := options.get("controlpath"):
            users[path].append(name)
            if len(path.encode()) > PATH_LIMIT or "unwritable" in options:
                fault = (
                    "is in a folder that the user cannot write"
                    if "unwritable" in options
                    else "is too long for a socket"
                )
                fail(f"The ControlPath of {name}, {path}, {fault}.")
    if shared := next((names for names in users.values() if len(names) > 1), None):
        fail(f"{' and '.join(shared)} share a ControlPath, so one alias would reuse the other's login.")
    if not users and not any("rejected" in options for options in resolved.values()):
        warn("No host has a ControlPath, so every ssh command has to log in again.")
    say("each ControlPath is writable, short enough, and used by one alias")


def check_agent(host: Host, say: Say) -> None:
    if not expected().ssh.agent:
        pytest.skip()
    done = host.run("ssh-add -l")
    if done.rc and "no identities" in done.stdout:
        warn("Your SSH agent has no keys. Run `ssh-add` outside the box.")
    if done.rc:
        fail(
            f"Your SSH agent does not answer in the box: {done.stderr.strip()} Run `{advise('up')}` in a shell "
            "that has the agent."
        )
    say(f"the agent offers {len(done.stdout.splitlines())} keys")


def check_login(host: Host, say: Say) -> None:
    ssh = expected().ssh
    if not ssh.connect:
        pytest.skip()
    if not ssh.host_access:
        skipped("The login to your machine was not tried, because ssh.host_access is not set.")
    # Bypass any ControlMaster, which would hide a key that has since been removed or changed.
    done = host.run("ssh -T -o BatchMode=yes -o ControlPath=none host true")
    if done.rc != 255:
        say("logged in to host, with a shell" if done.rc == 0 else "logged in to host, for jumps only")
    elif "HOST IDENTIFICATION HAS CHANGED" in done.stderr:
        remedy = f"{advise('exec')} -- ssh-keygen -R pibox-host -f /home/developer/.ssh-local/known_hosts"
        fail(
            "Changed key: your machine's sshd has a different host key than before. If you expected this, run: "
            f"{remedy}"
        )
    elif "Permission denied" in done.stderr:
        fail("Not authorized: your machine does not accept the box's key. Run `pibox ssh-authorize --add`.")
    elif "Connection refused" in done.stderr:
        fail(f"Refused: {ssh.host_obstacle or 'something on the way to the host rejects the connection.'}")
    else:
        fail(f"Could not log in to host: {done.stderr.strip()[-300:]} {ssh.host_obstacle or ''}".strip())
