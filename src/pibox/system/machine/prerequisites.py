"""Finds what a host lacks, and the commands that install it."""

import logging
import shlex
from typing import NamedTuple

from pibox.core.advice import advise
from pibox.core.errors import StepFailed, Unreachable
from pibox.core.install_hints import install_hint, root_commands
from pibox.core.process import time_limit
from pibox.system.machine.facts import Facts
from pibox.system.machine.ssh import Remote

log = logging.getLogger(__name__)
TIME_LIMIT = 1800
NATIVELY = "Or set native = true for this host, to install pi there without Docker."


class Prerequisite(NamedTuple):
    code: str
    found: str
    commands: tuple[str, ...]  # as root
    advice: str  # shown with the commands, or instead of them

    def refusal(self, remote: Remote) -> Unreachable:
        facts, run = remote.facts, " && ".join(f"sudo {command}" for command in self.commands)
        how = f"On the host, run: {run}\nOr let pibox do that: {advise('setup', '--sudo')}\n" if run else ""
        message = f"{remote.host} ({facts.system}, {facts.architecture}) {self.found}."
        return Unreachable(self.code, message, (how + self.advice).strip())


def first_missing(facts: Facts, *, native: bool) -> Prerequisite | None:
    if native and not facts.python:
        old = f", only {facts.python_version}" if facts.python_version else ""
        commands = () if old else root_commands("python3", facts.installer)
        advice = "" if commands else "Install Python there, in /usr/local/bin or on the PATH that ssh commands get."
        advice += f" {install_hint('python3', 'brew')}" if facts.installer == "brew" else ""
        return Prerequisite("no-python", f"has no Python 3.9 or later{old}", commands, advice)
    if facts.engine == "missing":
        commands = root_commands("docker", facts.installer)
        advice = NATIVELY if commands else f"{install_hint('docker', facts.installer)}\n{NATIVELY}"
        return Prerequisite("no-engine", "has no docker", commands, advice)
    if facts.engine == "denied":
        command = shlex.join(["usermod", "-aG", "docker", facts.user])
        advice = f"Members of that group can do anything that root can. {NATIVELY}"
        return Prerequisite(
            "engine-denied", f"has Docker, but {facts.user} is not allowed to use it", (command,), advice
        )
    if facts.engine == "stopped":
        commands = ("systemctl enable --now docker",) if facts.kernel == "Linux" else ()
        return Prerequisite(
            "no-engine", "has Docker, but it is not running", commands, "" if commands else "Start it there."
        )
    return None


def install_as_root(prerequisite: Prerequisite, remote: Remote) -> None:
    """Runs the commands with sudo, which may ask for a password only if ssh may."""
    asks = remote.master.may_prompt
    sudo = [] if remote.facts.uid == 0 else ["sudo"] if asks else ["sudo", "-n"]
    for text in prerequisite.commands:
        log.info("Running as root: %s", text)
        command = [*sudo, *shlex.split(text)]
        if asks:
            with remote.spawn(command, terminal=True, stdout=2) as client, time_limit(TIME_LIMIT, client.kill):
                status = client.wait()
            output = ""
        else:
            with_sbin = ["sh", "-c", 'PATH=$PATH:/usr/sbin:/sbin; exec "$@"', "sh", *command]
            done = remote.run(with_sbin, timeout=TIME_LIMIT, check=False)
            status, output = done.status, done.stderr_tail
        if status:
            hint = "If sudo needs a password, run this in a terminal, for that one host."
            raise StepFailed("sudo", f"`{shlex.join(command)}` failed on {remote.host}. {output}".strip(), hint)
