"""What a config asks for, and what the user has approved. The agent can edit pibox.toml, but not the approvals."""

import json
import re
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from pibox.core import inputs
from pibox.core.errors import BadInput
from pibox.core.files import write_atomically
from pibox.project.config.entries import Folder, Git, parse_mount
from pibox.project.config.project import Project
from pibox.project.config.schema import FREE, Table
from pibox.project.file_changes import FileChange
from pibox.project.lock.file import BasePin, Pin, ToolPin
from pibox.project.lock.tools import all_pins
from pibox.project.workspace import Workspace

Grants = dict[str, Any]
ON_THIS_HOST = " (on this host)"  # ends the key of the grant that says where a config key's paths lead
DOCKERFILE = "image.dockerfile (its files)"
IN_THE_LOCK = " in pibox.lock"  # ends the key of a pin's grant
LOOSENED = {
    "box.docker": (
        "box.docker lets the agent run containers, in a service with the box's own files and network. Unlike the box,",
        "that service can make user namespaces and mounts, has no AppArmor profile, and sees an unmasked /proc. So the",
        "agent can reach more of the kernel. It gets no root, and never your own Docker.",
    ),
    "box.clipboard": ("While a terminal is attached, the agent can read an image on your clipboard without Ctrl-V.",),
    "box.open_urls": ("The agent can send data to any website in an address that your browser opens, despite a seal.",),
}
FREE_TO_SWITCH_OFF = "box.open_urls"
FORMAT = 1
LOGINS = "logins"
# "grants" is for every target, and "native" is what a native install needs beside it. "logins" has the sources that may
# be fetched with the user's logins. It only grows, because it gives nothing to a source that is no longer there.
Approvals = dict[str, Grants]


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
    # Apart from its source, because a copy of a folder leaves out the secrets that a mount shows.
    paths |= {f"packages.{name}.dev": [project.host_path(source)] for name, source in project.dev_outside.items()}
    for name, package in config.packages.items():
        origin = package.origin
        if isinstance(origin, Folder):
            paths[f"packages.{name}.source"] = [project.host_path(origin.path)]
        elif isinstance(origin, Git) and origin.local_path:  # git gets the URL as it is written
            paths[f"packages.{name}.source"] = [origin.local_path]
    return paths


def access_grants(project: Project) -> Grants:
    """Returns the keys that reach outside the box. Paths are resolved, so a folder that becomes a link is a change."""
    found = dict(guarded_values(project.config))
    # A repository in the workspace can borrow objects from any other, so it never counts as inside the workspace.
    packages = project.config.packages.items()
    repositories = {f"packages.{name}.source" for name, package in packages if isinstance(package.origin, Git)}
    for key, paths in host_paths(project).items():
        real = list(map(project.real_path, paths))
        if key in found or key in repositories or not all(path.is_relative_to(project.workspace.root) for path in real):
            found[key + ON_THIS_HOST] = list(map(str, real))
    return found


def guarded_values(table: Table, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each key that is not marked FREE, and does not have its default."""
    for name, field in type(table).model_fields.items():
        value = getattr(table, name)
        if FREE in field.metadata or (prefix + name == FREE_TO_SWITCH_OFF and not value):
            continue
        if isinstance(value, Table):
            yield from [(name, "is on")] if name == "seal" else []
            yield from guarded_values(value, f"{prefix}{name}.")
        elif name in ("hosts", "clusters"):
            yield from ((f"{name}.{key}", each.model_dump(exclude_defaults=True)) for key, each in value.items())
        elif name == "providers" and value:  # stored approvals have these two keys even where they are not set
            unset = {"key_env": None, "url": None}
            yield prefix + name, {n: unset | each.model_dump(exclude_defaults=True) for n, each in value.items()}
        elif value != field.get_default(call_default_factory=True):
            yield prefix + name, table.model_dump(mode="json")[name]


def image_grants(project: Project) -> Grants:
    """Returns the keys that a confined project must approve too, because a build or a pull has the network."""
    image = project.config.image.model_dump(exclude_defaults=True, exclude={"network", "ca_certificates"})
    pulled = {f"services.{name}.image": each.image for name, each in project.config.services.items() if each.image}
    return {f"image.{key}": value for key, value in image.items()} | pulled


def package_grants(project: Project) -> Grants:
    packages = project.config.packages.items()
    found: Grants = {
        f"packages.{name}": each.model_dump(exclude_defaults=True, exclude={"expect"}) for name, each in packages
    }
    found |= {f"tools.{name}": version for name, version in project.config.tools.items()}
    return {"pi.version": project.config.pi.version, **found}


def native_grants(project: Project) -> Grants:
    """Returns the keys that are free in a box, but decide which code runs as the user in a native install."""
    config = project.config
    found = {f"settings.{key}": value for key, value in config.settings.items()}
    # A value may be a secret, and the diff is printed.
    found |= {f"box.env.{name}": sha256(value.encode()).hexdigest()[:16] for name, value in config.box.env.items()}
    for index, check in enumerate(config.checks):
        if check.run:
            found[f"checks[{index}].run"] = check.run
        if check.tool:
            found[f"checks[{index}].tool"] = {"tool": check.tool, "input": check.input}
    return found


def pin_grants(
    pins: dict[str, Pin], base: BasePin | None, tools: dict[str, ToolPin], services: dict[str, BasePin]
) -> Grants:
    named = all_pins(pins, tools)
    found = {name + IN_THE_LOCK: f"{pin.label}, {pin.fingerprint[:32]}" for name, pin in named.items()}
    found |= {f"services.{name}.image{IN_THE_LOCK}": pin.digest for name, pin in services.items()}
    return found | ({f"image.base{IN_THE_LOCK}": base.digest} if base else {})


def read(workspace: Workspace) -> Approvals:
    file = inputs.watch(workspace.approvals_file)
    try:
        stored = json.loads(file.read_bytes())
        if stored["format"] > FORMAT:
            raise BadInput("newer-format", f"{file} is from a newer pibox.", "Upgrade pibox, or remove the file.")
        return {"grants": dict(stored["grants"]), **{part: dict(stored.get(part, {})) for part in ("native", LOGINS)}}
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return {"grants": {}, "native": {}, LOGINS: {}}


def store(workspace: Workspace, parts: Approvals) -> None:
    old = read(workspace)
    write_atomically(
        workspace.approvals_file, _encoded(workspace, old | parts | {LOGINS: old[LOGINS] | parts.get(LOGINS, {})})
    )


def changes_to(workspace: Workspace, new: Approvals) -> list[FileChange]:
    file = workspace.approvals_file
    if new == read(workspace):
        return []
    return [FileChange.of(file, file.read_bytes() if file.exists() else None, _encoded(workspace, new), 0o600)]


class Difference(NamedTuple):
    is_new: bool  # otherwise it is the value that was approved
    key: str
    value: object

    def __str__(self) -> str:
        return f"{'+' if self.is_new else '-'} {self.key} = {json.dumps(self.value)}"


def described(differences: list[Difference]) -> list[str]:
    """Returns a line for each difference, and says what a key gives up if its name does not."""
    return [*map(str, differences), *(each for new, key, _ in differences if new for each in LOOSENED.get(key, ()))]


def diff(approved: Approvals, wanted: Approvals) -> list[Difference]:
    """A part that `wanted` lacks is not compared."""
    return [
        Difference(is_new, key, side[key])
        for part, new in wanted.items()
        for key in differing_keys(approved[part], new)
        for is_new, side in ((False, approved[part]), (True, new))
        if key in side and (key in new or part != LOGINS)
    ]


def differing_keys(old: Grants, new: Grants) -> list[str]:
    return [key for key in sorted({*old} - {FREE_TO_SWITCH_OFF} | {*new}) if old.get(key) != new.get(key)]


def keys_in(differences: list[Difference]) -> list[str]:
    """Returns the config keys that a diff names. All pins count as one, pibox.lock."""
    keys = (re.sub(r" \([^(]*\)$", "", each.key) for each in differences)
    return list(dict.fromkeys("pibox.lock" if key.endswith(IN_THE_LOCK) else key for key in keys))


def followed(approved: Approvals, before: Approvals, after: Approvals) -> Approvals:
    """Carries approvals over a change of pibox's own. A value that was not approved before stays unapproved."""
    result = dict(approved)
    for part in (part for part in after if part != "native" or approved[part]):
        old, new = before[part], after[part]
        moved = {key for key in differing_keys(old, new) if approved[part].get(key) == old.get(key)}
        moved |= {key for key in old if key not in new and key.startswith("packages.")}  # whatever it had become
        kept = {key: value for key, value in approved[part].items() if key not in moved}
        result[part] = kept | {key: new[key] for key in moved if key in new}
    return result


def _encoded(workspace: Workspace, approvals: Approvals) -> bytes:
    return json.dumps({"format": FORMAT, "workspace": str(workspace.root), **approvals}, indent=2).encode()
