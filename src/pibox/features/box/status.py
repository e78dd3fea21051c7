"""`status`, which changes nothing."""

from collections.abc import Iterable

from pibox.command.mutex import unfinished
from pibox.core.advice import advise
from pibox.project.trust import as_approved
from pibox.project.workspace import CONFIG_NAME, Workspace
from pibox.targets.kinds import target_of
from pibox.targets.protocol import Status


def status(workspace: Workspace) -> Status:
    target, project = target_of(workspace), as_approved(workspace)
    found = target.status(project)
    subjects = unfinished(target, project)
    found.fields.update(unapproved=project.unapproved, unfinished=subjects)
    for subject in subjects:
        found.rows.append(("warning", f"An interrupted command was changing {subject}. Run: {advise('up')}"))
    if workspace.config_is_lost:  # so there is nothing to compare the box with
        rows = [row for row in found.rows if row[0] != "because"]
        remedy = f"{workspace.root / CONFIG_NAME} is missing. Restore it, or see `{advise('undo', '--list')}`."
        return found._replace(rows=[*rows, ("next", remedy)])
    if project.unapproved:
        found.rows.append(("warning", f"Not approved: {', '.join(project.unapproved)}."))
        found.rows.append(("next", "Review that, and run: pibox trust"))
    elif found.stale and target.has_revoked_access(project):
        found.rows.append(("next", f"{advise('up')}, or `{advise('recreate')}` if the box is busy"))
    return found._replace(stale=found.stale or (found.state != "absent" and _changes_the_box(project.unapproved)))


def _changes_the_box(keys: Iterable[str]) -> bool:
    return any(
        not key.startswith(("hosts.", "clusters.", "image.network", "box.pass_env", "box.env_file", "box.snapshots"))
        for key in keys
    )
