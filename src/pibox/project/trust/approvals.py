"""The stored approvals of a workspace. The agent can edit pibox.toml, but not these."""

import json
import re

from pibox.core import inputs
from pibox.core.errors import BadInput
from pibox.core.files import write_atomically
from pibox.project.file_changes import FileChange
from pibox.project.trust.grants import IN_THE_LOCK, Grants
from pibox.project.workspace import Workspace

FORMAT = 1

Approvals = dict[str, Grants]  # "grants" is for every target, and "native" is what a native install needs beside it


def read(workspace: Workspace) -> Approvals:
    file = inputs.watch(workspace.approvals_file)
    try:
        stored = json.loads(file.read_bytes())
        if stored["format"] > FORMAT:
            raise BadInput("newer-format", f"{file} is from a newer pibox.", "Upgrade pibox, or remove the file.")
        return {"grants": dict(stored["grants"]), "native": dict(stored.get("native", {}))}
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return {"grants": {}, "native": {}}


def store(workspace: Workspace, parts: Approvals) -> None:
    write_atomically(workspace.approvals_file, _encoded(workspace, read(workspace) | parts))


def changes_to(workspace: Workspace, new: Approvals) -> list[FileChange]:
    file = workspace.approvals_file
    if new == read(workspace):
        return []
    return [FileChange.of(file, file.read_bytes() if file.exists() else None, _encoded(workspace, new), 0o600)]


def diff(approved: Approvals, wanted: Approvals) -> list[str]:
    """Returns the lines that the user is shown. A part that `wanted` lacks is not compared."""
    return [
        f"{sign} {key} = {json.dumps(side[key])}"
        for part, new in wanted.items()
        for key in differing_keys(approved[part], new)
        for sign, side in (("-", approved[part]), ("+", new))
        if key in side
    ]


def differing_keys(old: Grants, new: Grants) -> list[str]:
    return [key for key in sorted({*old, *new}) if old.get(key) != new.get(key)]


def keys_in(lines: list[str]) -> list[str]:
    """Returns the config keys that a diff names. All pins count as one, pibox.lock."""
    keys = (re.sub(r" \([^(]*\)$", "", line[2:].partition(" = ")[0]) for line in lines)
    return list(dict.fromkeys("pibox.lock" if key.endswith(IN_THE_LOCK) else key for key in keys))


def followed(approved: Approvals, before: Approvals, after: Approvals) -> Approvals:
    """Carries approvals over a change of pibox's own. A value that was not approved before stays unapproved."""
    result = dict(approved)
    for part in (part for part in after if part == "grants" or approved[part]):
        old, new = before[part], after[part]
        moved = {key for key in differing_keys(old, new) if approved[part].get(key) == old.get(key)}
        moved |= {key for key in old if key not in new and key.startswith("packages.")}  # whatever it had become
        kept = {key: value for key, value in approved[part].items() if key not in moved}
        result[part] = kept | {key: new[key] for key in moved if key in new}
    return result


def _encoded(workspace: Workspace, approvals: Approvals) -> bytes:
    return json.dumps({"format": FORMAT, "workspace": str(workspace.root), **approvals}, indent=2).encode()
