"""The record of a project's last upgrade, and the personal pins that an upgrade moves in other projects."""

import json
from collections.abc import Mapping
from pathlib import Path

from pibox.project.approved import ApprovedProject
from pibox.project.config.sources import Folder
from pibox.project.file_changes import FileChange
from pibox.project.lock.file import FORMAT, LastUpgrade, OwnLock, Pin, encoded, parse, read_bytes
from pibox.project.lock.pair import LockPair
from pibox.project.lock.pinning import Pinning, named_pins
from pibox.project.lock.update import locked_packages
from pibox.project.workspace import Workspace

Elsewhere = dict[str, dict[str, Pin]]  # pins, by the private lock that has them


def _file_of(workspace: Workspace) -> Path:
    return workspace.state / "last-upgrade.json"


def last_upgrade(workspace: Workspace) -> LastUpgrade | None:
    return parse(read_bytes(_file_of(workspace)), _file_of(workspace), LastUpgrade)


def recording(pinning: Pinning, elsewhere: Elsewhere) -> list[FileChange]:
    """An upgrade that moves no pin, as on a second host, leaves the record as it is."""
    if not pinning.old or (named_pins(pinning.old) == named_pins(pinning.new) and not elsewhere):
        return []
    record, file = (
        LastUpgrade(before=pinning.old, after=pinning.new, elsewhere=elsewhere),
        _file_of(pinning.project.workspace),
    )
    content = json.dumps({"format": FORMAT, **record.model_dump(exclude_defaults=True)}).encode()
    return [FileChange.of(file, read_bytes(file), content, 0o600)]


def personal_names(project: ApprovedProject) -> list[str]:
    """Returns the pins that the personal config asks for, and that pibox.toml does not pin for the team.

    A folder is left out, as each project follows its files anyway.
    """
    personal, packages = project.content_of("personal"), locked_packages(project)
    asked = [*(["pi"] if "version" in personal.get("pi", {}) else []), *personal.get("packages", {})]
    own = LockPair(project).own_names
    return [name for name in asked if name in own and not isinstance(packages[name].origin, Folder)]


def _private_locks(workspace: Workspace) -> dict[Path, tuple[bytes | None, OwnLock]]:
    files = sorted(set(workspace.state.parent.glob(f"*/{workspace.own_lock_file.name}")) - {workspace.own_lock_file})
    texts = {file: read_bytes(file) for file in files}
    return {file: (text, parse(text, file, OwnLock) or OwnLock()) for file, text in texts.items()}


def behind(workspace: Workspace, pins: Mapping[str, Pin]) -> Elsewhere:
    """Returns the other projects' pins that have the name and the source of one of these, but are not the same."""

    def is_behind(name: str, pin: Pin) -> bool:
        return name in pins and pin != pins[name] and (pin.source, pin.path) == (pins[name].source, pins[name].path)

    found = {
        str(file): {name: pin for name, pin in lock.pins.items() if is_behind(name, pin)}
        for file, (_, lock) in _private_locks(workspace).items()
    }
    return {file: each for file, each in found.items() if each}


def replacing(workspace: Workspace, old: Elsewhere, new: Elsewhere) -> list[FileChange]:
    """Replaces each `old` pin that is still there."""
    changes = []
    for file, (text, lock) in _private_locks(workspace).items():
        names = [name for name, pin in old.get(str(file), {}).items() if lock.pins.get(name) == pin]
        if names:
            pins = lock.pins | {name: new[str(file)][name] for name in names}
            changes.append(FileChange.of(file, text, encoded(lock.model_copy(update={"pins": pins}))))
    return changes


def with_pins(places: Elsewhere, pins: Mapping[str, Pin]) -> Elsewhere:
    return {file: {name: pins[name] for name in names} for file, names in places.items()}
