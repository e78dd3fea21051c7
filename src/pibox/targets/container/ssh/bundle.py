"""The folder through which a box sees the host's SSH config. It never holds a private key."""

import json
import os
import pwd
from dataclasses import dataclass
from pathlib import Path

from pibox.core import inputs
from pibox.core.files import write_atomically
from pibox.project.approved import ApprovedProject
from pibox_ssh.clean import KEY_OPTIONS, PUBLIC_OPTIONS
from pibox_ssh.host_files import HostFiles, is_private_key
from pibox_ssh.includes import Gathered
from pibox_ssh.keys import DEFAULT_KEYS
from pibox_ssh.spec import Spec

HOST_NAME = "host.docker.internal"


@dataclass(frozen=True)
class SshFiles:
    configs: list[str]
    public: list[str]  # known hosts, public keys and certificates
    notes: list[str]


class _OnHost(HostFiles):
    """Ignores the workspace, where the agent could link or Include any file. The box reads those files itself."""

    def find(self, path: str) -> str | None:
        return None if path.startswith(f"{self.spec.workspace}/") else super().find(path)

    def matching(self, pattern: str) -> list[str]:
        return [path for path in super().matching(pattern) if self.find(path)]


def folder_of(project: ApprovedProject) -> Path:
    return project.workspace.state / "ssh"


def _user_name() -> str | None:
    """Returns the user's name. A uid may have no passwd entry, as in a CI container."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return inputs.variable("LOGNAME") or inputs.variable("USER")


def spec_of(project: ApprovedProject) -> Spec:
    ssh, user = project.ssh, _user_name()
    address = "127.0.0.1" if project.config.box.network == "host" else HOST_NAME
    return Spec(
        keys=ssh.keys,
        dir=str(project.host_path(ssh.dir)),
        home=str(Path.home()),
        user=user,
        workspace=str(project.workspace.root),
        include=tuple(str(project.host_path(path)) for path in ssh.include),
        control_persist=ssh.control_persist,
        host_address=address if ssh.host_access else None,
        host_user=ssh.host_user or user,
        host_port=ssh.host_port,
    )


def find_files(spec: Spec) -> SshFiles:
    files = _OnHost(spec, [("", "")])
    gathered = Gathered(files)
    lines = gathered.lines
    patterns = [files.path(word) for line in lines if line.keyword in PUBLIC_OPTIONS for word in line.words]
    if spec.keys != "none":
        keys = [files.path(word) for line in lines if line.keyword in KEY_OPTIONS for word in line.words]
        keys += [f"{spec.dir}/{name}" for name in DEFAULT_KEYS]
        patterns += [key.removesuffix(".pub") + ending for key in keys for ending in (".pub", "-cert.pub")]
        patterns += [f"{spec.dir}/known_hosts", f"{spec.dir}/known_hosts2"]
    public = [path for pattern in dict.fromkeys(patterns) for path in files.matching(pattern)]
    looked_for = {*gathered.patterns, *gathered.sources, *patterns, *public}
    for path in looked_for:
        inputs.watch(Path(path).parent if set(path) & set("*?%") else Path(path))
    # The box cannot see a file that was kept from it, so it could not say why.
    notes = [f"ssh: {note}" for note in gathered.notes if "dropped the Include" in note or ": dropped: " in note]
    return SshFiles(list(dict.fromkeys(gathered.sources)), public, notes)


def write_bundle(project: ApprovedProject) -> SshFiles:
    """Updates the folder in place, because a running box has it mounted."""
    spec, folder = spec_of(project), folder_of(project)
    found = find_files(spec)
    contents = {folder / "spec.json": json.dumps(spec._asdict()).encode()}
    for path in (*found.configs, *found.public):
        if os.access(path, os.R_OK) and not is_private_key(content := Path(path).read_bytes()):
            contents[folder / "files" / path.lstrip("/")] = content
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for old in [path for path in folder.rglob("*") if path.is_file() and path not in contents]:
        old.unlink()
    for file, content in contents.items():
        if not file.is_file() or file.read_bytes() != content:
            write_atomically(file, content)
    return found
