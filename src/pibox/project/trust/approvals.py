"""The stored approvals of a workspace. The agent can edit pibox.toml, but not these."""

import json
import re
from typing import NamedTuple

from pibox.core import inputs
from pibox.core.errors import BadInput
from pibox.core.files import write_atomically
from pibox.project.file_changes import FileChange
from pibox.project.trust.grants import IN_THE_LOCK, Grants
from pibox.project.workspace import Workspace

FORMAT = 1
LOGINS = "logins"

# "grants" is for every target, and "native" is what a native install needs beside it. "logins" has the sources that may
# be fetched with the user's logins. It only grows, because it gives nothing to a source that is no longer there.
Approvals = dict[str, Grants]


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
    return [key for key in sorted({*old, *new}) if old.get(key) != new.get(key)]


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
