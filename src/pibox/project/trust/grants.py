"""What a config grants, in the form in which it is approved."""

from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any

from pibox.core import inputs
from pibox.project.config.mounts import parse_mount
from pibox.project.config.project import Project
from pibox.project.config.schema import FREE, Table
from pibox.project.config.sources import Folder, Git
from pibox.project.lock.file import BasePin, Pin
from pibox.project.lock.pair import LockPair
from pibox.project.lock.update import folder_digest
from pibox.project.manifest import manifest

Grants = dict[str, Any]


def host_paths(project: Project) -> dict[str, list[Path]]:
    """Returns the paths on this machine that each key names, without following symlinks."""
    config = project.config
    mounts = (mount.source for mount in map(parse_mount, config.box.mounts) if not mount.is_volume)
    named = {"box.mounts": list(mounts), "image.ca_certificates": config.image.ca_certificates or []}
    named |= {"box.env_file": [config.box.env_file] if config.box.env_file else []}
    named |= {"ssh.dir": [config.ssh.dir] if config.ssh.keys != "none" else [], "ssh.include": config.ssh.include}
    named |= {f"files.{destination}": [source] for destination, source in config.files.items()}
    named |= {f"hosts.{name}.ssh_config": [host.ssh_config] for name, host in config.hosts.items() if host.ssh_config}
    paths = {key: list(map(project.host_path, texts)) for key, texts in named.items() if texts}
    for name, package in config.packages.items():
        origin = package.origin
        if isinstance(origin, Folder):
            paths[f"packages.{name}.source"] = [project.host_path(origin.path)]
        elif isinstance(origin, Git) and origin.local_path:  # git gets the URL as it is written
            paths[f"packages.{name}.source"] = [origin.local_path]
    return paths


def grants(project: Project) -> Grants:
    """Returns what needs approval. Paths are resolved, so replacing a folder with a link counts as a change."""
    found = dict(_guarded(project.config))
    # A repository in the workspace can borrow objects from any other, so it never counts as inside the workspace.
    packages = project.config.packages.items()
    repositories = {f"packages.{name}.source" for name, package in packages if isinstance(package.origin, Git)}
    for key, paths in host_paths(project).items():
        if key in found or key in repositories or not all(map(project.workspace.holds, paths)):
            found[f"{key} (on this host)"] = [str(inputs.real_path(path)) for path in paths]
    if project.config.is_confined:  # a build has the network, and reads the workspace
        image = project.config.image.model_dump(exclude_defaults=True, exclude={"network", "ca_certificates"})
        found |= {f"image.{key}": value for key, value in image.items()} | _sources(project)
    return found


def _guarded(table: Table, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, field in type(table).model_fields.items():
        value = getattr(table, name)
        if FREE in field.metadata:
            continue
        if isinstance(value, Table):
            yield from [(name, "is on")] if name == "seal" else []
            yield from _guarded(value, f"{prefix}{name}.")
        elif name == "hosts":
            yield from ((f"hosts.{host}", each.model_dump(exclude_defaults=True)) for host, each in value.items())
        elif value != field.get_default(call_default_factory=True):
            yield prefix + name, table.model_dump(mode="json")[name]


def native_grants(project: Project) -> Grants:
    """Returns what needs approval for a native install: everything that decides which code runs."""
    config = project.config
    found = _sources(project) | {f"settings.{key}": value for key, value in config.settings.items()}
    # A value may be a secret, and the diff is printed.
    found |= {f"box.env.{name}": sha256(value.encode()).hexdigest()[:16] for name, value in config.box.env.items()}
    return found | {f"checks[{index}].run": check.run for index, check in enumerate(config.checks) if check.run}


def _sources(project: Project) -> Grants:
    found: Grants = {"pi.version": project.config.pi.version}
    for name, package in project.config.packages.items():
        found[f"packages.{name}"] = package.model_dump(exclude_defaults=True, exclude={"expect"})
        if isinstance(origin := package.origin, Folder) and not package.dev:
            found[f"packages.{name} (its files)"] = folder_digest(project, name, origin)
    found |= {f"files.{path}": file.digest for path, file in manifest(project, None)[0].files.items()}
    pair = LockPair(project)
    return found | pin_grants(pair.pins, pair.base)


def pin_grants(pins: dict[str, Pin], base: BasePin | None) -> Grants:
    found = {f"{name} in pibox.lock": f"{pin.label}, {pin.fingerprint[:32]}" for name, pin in pins.items()}
    return found | ({"image.base in pibox.lock": base.digest} if base else {})
