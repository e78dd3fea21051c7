"""`ssh-config`, for connecting to a box, and `ssh-authorize`, for connecting from a box to this machine."""

import os
import shlex
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pibox.command.up import up
from pibox.core.advice import advise
from pibox.core.errors import BadInput, PiboxError, StepFailed
from pibox.core.files import write_atomically
from pibox.core.paths import BOX_HOME, user_path
from pibox.features.ssh import mux
from pibox.features.ssh.mux import grants_of
from pibox.project import trust
from pibox.project.approved import ApprovedProject
from pibox.project.workspace import Workspace
from pibox.system.console import Result, printable
from pibox.system.exec import Exec
from pibox.targets.kinds import box_target_of
from pibox_ssh import authorize
from pibox_ssh.keys import ensure_key
from pibox_ssh.parse import quote
from pibox_ssh.spec import Layout

SSHD = "/opt/pibox/bin/sshd"
ANY_SSH_SERVER = "*:22"
ENGINE_VARIABLES = ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH")
IN_BOX = Layout(BOX_HOME)


@dataclass(frozen=True)
class Authorization:
    file: Path
    line: str | None  # None once it is removed
    state: str  # present, absent, added or removed


def _started_box(workspace: Workspace, ask: trust.Ask) -> Exec:
    up(workspace, ask).converged()
    return box_target_of(workspace).as_user()


def sidecar_text(workspace: Workspace, ask: trust.Ask) -> str:
    return _started_box(workspace, ask).run("cat", IN_BOX.sidecar).text


def host_block(workspace: Workspace, ask: trust.Ask) -> str:
    """Returns an ssh config entry. It uses the container's name, so it still works after a recreate."""
    box, name = _started_box(workspace, ask), workspace.name
    key, known_hosts = workspace.state / "id_ed25519", workspace.box_state / "known_hosts"
    public = authorize.checked_key(ensure_key(str(key), "pibox-client"))
    write_atomically(known_hosts, f"{name} {_public_key(box, SSHD)}\n".encode())
    # An editor does not have this shell's PATH, nor its choice of engine.
    engine = [f"{variable}={os.environ[variable]}" for variable in ENGINE_VARIABLES if os.environ.get(variable)]
    docker, *arguments = box.argv(with_input=True)
    command = shlex.join(
        [*(["env", *engine] if engine else []), shutil.which(docker) or docker, *arguments, SSHD, public]
    )
    options = {
        "User": "developer",
        "ProxyCommand": command.replace("%", "%%"),
        "IdentityFile": quote(str(key).replace("%", "%%")),
        "IdentitiesOnly": "yes",
        "HostKeyAlias": name,
        "UserKnownHostsFile": quote(str(known_hosts).replace("%", "%%")),
        "StrictHostKeyChecking": "yes",
        "ForwardAgent": "no",
        "ForwardX11": "no",
    }
    return "\n".join([f"Host {name}", *(f"  {option} {value}" for option, value in options.items())])


def _public_key(box: Exec, *command: str) -> str:
    try:
        return authorize.checked_key(box.run(*command).text)
    except ValueError as error:
        hint = f"In the box, delete the .pub files in ~/.ssh-local. Then run: {advise('recreate')}"
        raise StepFailed("ssh-key", f"The box's public key cannot be used: {error}.", hint, unchanged=True) from None


def authorization(
    workspace: Workspace, ask: trust.Ask, *, action: str, shell: bool, permit: list[str], file: str | None
) -> Authorization:
    """`action` is show, add or remove. Removing needs no box."""
    if bad := [each for each in permit if not authorize.is_destination(each)]:
        raise BadInput("usage", f"--permit {bad[0]} is not HOST:PORT.", "For example: --permit nas.lan:22")
    if permit and shell:
        raise BadInput("usage", "--permit cannot limit a key that has a shell.", "Give one of them.")
    project = trust.approved_project(workspace, ask) if action != "remove" else trust.as_approved(workspace)
    path, marker = user_path(file or "~/.ssh/authorized_keys").absolute(), f"pibox:{project.volume}"
    before = mux.read_user_file(path)
    present = authorize.find(before, marker)
    if action == "remove":
        if present:
            mux.replace_user_file(path, authorize.with_line(before, marker, None))
            _end_masters(workspace)
        return Authorization(path, None, "removed" if present else "absent")
    line = authorize.line_for(_jump_key(project, ask), marker, shell=shell, destinations=permit or [ANY_SSH_SERVER])
    if action == "add" and line != present:
        mux.replace_user_file(path, authorize.with_line(before, marker, line))
        _end_masters(workspace)
        return Authorization(path, line, "added")
    is_current = present is not None and line.split()[-2] in present and (line == present or not (shell or permit))
    return Authorization(path, present if is_current else line, "present" if is_current else "absent")


def _end_masters(workspace: Workspace) -> None:
    """Closes the box's connections to this machine, which would otherwise keep their old rights for hours."""
    with suppress(PiboxError):  # a box that is not running has no connections
        box_target_of(workspace).as_user().run("sh", "-c", "dssh -O exit host; dssh -O exit mac; true")


def _jump_key(project: ApprovedProject, ask: trust.Ask) -> str:
    if not project.ssh.host_access:
        raise BadInput(
            "config",
            "The box has no SSH key for logging in to this machine.",
            "Set host_access = true under [ssh] in pibox.toml.",
        )
    return _public_key(_started_box(project.workspace, ask), "cat", f"{IN_BOX.jump_key}.pub")


def authorization_result(found: Authorization) -> Result:
    headings = {
        "present": f"{found.file} has:",
        "added": f"Added to {found.file}:",
        "removed": f"Removed the box's key from {found.file}. To close any open connection, run: {advise('recreate')}",
        "absent": f"{found.file} does not have this line. To add it, run this again with --add."
        if found.line
        else f"{found.file} has no key for this box.",
    }
    grants = grants_of(found.line) if found.line else None
    text = "\n".join(filter(None, [headings[found.state], found.line and f"  {found.line}", grants]))
    return Result(
        printable(text), {"file": str(found.file), "state": found.state, "line": found.line, "grants": grants}
    )
