"""Makes the manifest: the packages, settings and files that a project wants in a home directory."""

import hashlib
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from pibox.core import inputs
from pibox.core.files import open_real
from pibox.core.paths import BOX_HOME
from pibox.project.approved import ApprovedProject
from pibox.project.config.entries import Git
from pibox.project.lock.file import Lock
from pibox.project.lock.folder import files_in
from pibox_entry.manifest import File, Manifest, Package
from pibox_entry.ready import NOTE
from pibox_ssh.host_files import is_private_key

WRITABLE = f"{BOX_HOME}/.pi/writable"
SIZE_LIMIT = 64 * 2**20


def manifest(
    project: ApprovedProject, lock: Lock | None, native_root: str | None = None
) -> tuple[Manifest, dict[str, bytes]]:
    """Returns the manifest, and the content of each default file by its digest."""
    pins, opt = lock.pins if lock else {}, f"{native_root}/current/opt" if native_root else "/opt"
    kept = f"{native_root}/writable" if native_root else WRITABLE
    packages = [
        Package(
            name=name,
            root=project.root_of(name, opt),
            path=package.entry(project.root_of(name, opt)),
            filters=package.filters,
            pin=pins[name].fingerprint if name in pins else "",
            repository=origin.repository if isinstance(origin := package.origin, Git) else None,
            link=package.link,
            register=package.register_,
            programs=package.programs,
            writable={path: f"{kept}/{name}/{path.rstrip('/')}" for path in package.writable},
        )
        for name, package in project.config.packages.items()
    ]
    files, contents = {}, dict[str, bytes]()
    room = SIZE_LIMIT
    for key in project.config.files:
        for destination, source in _sources(project, key):
            content, is_program = project.once(("file", source), partial(_read, source, room))
            if (room := room - len(content)) < 0:
                raise project.refusal(["files", key], "puts [files] over its limit of 64 MiB")
            if is_private_key(content) or destination == ".pi/agent/auth.json":
                problem = f"includes the secret {source}, which would be stored in the image"
                raise project.refusal(["files", key], problem)
            contents[digest := hashlib.sha256(content).hexdigest()] = content
            files[destination] = File(f"{opt}/pibox/files/{digest}", digest, is_program)
    note = None if native_root else NOTE
    return Manifest((lock and lock.pi.version) or "", packages, project.config.settings, files, note), contents


def _read(source: Path, room: int) -> tuple[bytes, bool]:
    """Reads at most one byte more than fits."""
    with open(open_real(source), "rb") as file:
        found = os.fstat(file.fileno())
        return file.read(min(room, found.st_size) + 1) or b"", bool(found.st_mode & 0o100)


def _paths_in(named: Path, real: Path) -> list[Path]:
    inputs.watch_tree(named)
    return [named, *sorted(named / path.relative_to(real) for path, _, _ in (files_in(real) if real.is_dir() else ()))]


def _sources(project: ApprovedProject, key: str) -> Iterator[tuple[str, Path]]:
    """Yields the destination and the real path of each file of one [files] entry."""
    workspace, named = project.workspace, project.host_path(project.config.files[key])
    if not named.exists():
        raise project.refusal(["files", key], f"names {named}, which does not exist")
    top = project.real_path(named)
    for path in project.once(("files", named), partial(_paths_in, named, top)):
        inside = path.relative_to(named)
        real = inputs.real_path(top / inside)  # only once, since the agent can change a link between two looks
        # A folder that was approved has links of the user's own, unless it is in the workspace.
        is_agents = named.is_relative_to(workspace.root) or top.is_relative_to(workspace.root)
        if is_agents and not real.is_relative_to(workspace.root):
            raise project.refusal(["files", key], f"includes {path}, which is a link out of the workspace")
        if not real.is_file():
            continue
        if hidden := project.hidden_in(real):
            raise project.refusal(["files", key], f"would put the hidden {hidden} in the image")
        destination = str(key / inside)
        if destination == ".pi/agent/settings.json" or destination.startswith(".pi/agent/pibox/"):
            raise project.refusal(["files", key], f"includes {path}. Put defaults for settings.json under [settings]")
        yield destination, real
