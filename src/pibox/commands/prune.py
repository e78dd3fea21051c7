"""`prune`."""

from contextlib import suppress

from pibox.core import drafts
from pibox.core.errors import BadInput
from pibox.image import pruning
from pibox.project import trust
from pibox.project.workspace import Workspace
from pibox.system.engine import owned


def prune(workspace: Workspace, *, dry_run: bool) -> list[str]:
    project = None
    with suppress(BadInput):  # with a broken config, there is no image to keep
        project = trust.as_approved(workspace)
    if not dry_run:
        drafts.delete_abandoned()
        owned.remove_abandoned(workspace.engine)
    return pruning.prune(workspace.engine, project, dry_run=dry_run)
