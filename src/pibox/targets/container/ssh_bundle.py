"""The folder through which a box sees the host's SSH config. It never holds a private key."""

import glob
import json
import os
import pwd
from dataclasses import dataclass, replace
from pathlib import Path

from pibox.core import inputs, times
from pibox.core.files import write_atomically
from pibox.project.approved import ApprovedProject
from pibox_ssh.clean import KEY_OPTIONS, PUBLIC_OPTIONS
from pibox_ssh.host_files import HostFiles, as_glob, is_private_key
from pibox_ssh.includes import Gathered
from pibox_ssh.keys import DEFAULT_KEYS
from pibox_ssh.spec import SYSTEM_KNOWN_HOSTS, Spec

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
        control_persist=times.for_ssh(ssh.control_persist),
        host_address=address if ssh.host_access else None,
        host_user=ssh.host_user or user,
        host_port=ssh.host_port,
        system_known_hosts=SYSTEM_KNOWN_HOSTS if ssh.keys != "none" else (),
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
        patterns += [f"{spec.dir}/known_hosts", f"{spec.dir}/known_hosts2", *spec.system_known_hosts]
    public = [path for pattern in dict.fromkeys(patterns) for path in files.matching(pattern)]
    looked_for = {*gathered.patterns, *gathered.sources, *patterns, *public}
    for path in looked_for:
        _watch(path)
    # The box cannot see a file that was kept from it, so it could not say why.
    notes = [f"ssh: {note}" for note in gathered.unread]
    return SshFiles(list(dict.fromkeys(gathered.sources)), public, notes)


def _watch(pattern: str) -> None:
    """Watches a file, or each folder in which a new entry could match a pattern."""
    path = Path(as_glob(pattern))
    if not glob.has_magic(str(path)):
        inputs.watch(path)
    for each in (path, *path.parents):
        if glob.has_magic(str(each)):
            for folder in glob.glob(str(each.parent)) if glob.has_magic(str(each.parent)) else [each.parent]:
                inputs.watch(Path(folder))


def write_bundle(project: ApprovedProject) -> SshFiles:
    """Updates the folder in place, because a running box has it mounted."""
    spec, folder = spec_of(project), folder_of(project)
    found = find_files(spec)
    copies, notes = _copies(spec, found, folder)
    contents = {folder / "spec.json": json.dumps(spec._asdict()).encode(), **copies}
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for old in sorted(folder.rglob("*"), reverse=True):
        if old.is_file() and old not in contents:
            old.unlink()
        elif old.is_dir() and not any(old.iterdir()):  # a file may need its name
            old.rmdir()
    for file, content in contents.items():
        if not _holds(file, content):
            write_atomically(file, content)
    return replace(found, notes=[*found.notes, *notes])


def outdated_files(project: ApprovedProject) -> list[str]:
    """Returns the host's paths whose copy in the bundle is changed, missing or surplus. It changes nothing."""
    spec, folder = spec_of(project), folder_of(project)
    copies, _ = _copies(spec, find_files(spec), folder)
    outdated = [file for file, content in copies.items() if not _holds(file, content)]
    outdated += [file for file in folder.glob("files/**/*") if file.is_file() and file not in copies]
    return sorted(f"/{file.relative_to(folder / 'files')}" for file in outdated)


def _copies(spec: Spec, found: SshFiles, folder: Path) -> tuple[dict[Path, bytes], list[str]]:
    """Returns what each copy in the bundle should hold, and a note for each file that is left out."""
    files, copies, notes = _OnHost(spec, [("", "")]), {}, []
    for path in dict.fromkeys((*found.configs, *found.public)):
        try:
            if os.access(path, os.R_OK) and not is_private_key(content := files.read(path)):
                copies[folder / "files" / path.lstrip("/")] = content
        except OSError as error:
            is_mounted = spec.keys == "mount" and path.startswith(f"{spec.dir}/") and not os.path.islink(path)
            if not is_mounted:
                notes.append(f"ssh: The box does not get {path}: {error.strerror}.")
    return copies, notes


def _holds(file: Path, content: bytes) -> bool:
    return file.is_file() and file.stat().st_size == len(content) and file.read_bytes() == content
