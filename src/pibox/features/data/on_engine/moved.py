"""Tells a new project from one that pibox knows, and offers to bring along the data of one that has moved."""

from pibox.command.mutex import box_mutex
from pibox.core.errors import StepFailed
from pibox.project import trust
from pibox.project.approved import ApprovedProject
from pibox.project.workspace import Workspace, with_tilde
from pibox.targets.container.lookup import boxes_of, earlier_place, places_with_data, work_in
from pibox.targets.container.relocation import Relocation, relocate


def is_new(workspace: Workspace) -> bool:
    engine = workspace.engine
    has_data = engine.api.volume(workspace.volume) or str(workspace.root) in places_with_data(engine)
    return not (has_data or boxes_of(workspace))


def has_home(project: ApprovedProject) -> bool:
    """A new project may share the home of another, with whatever keys that has."""
    return project.engine.api.volume(project.volume) is not None


def followed(workspace: Workspace, ask: trust.Ask) -> Workspace:
    """Returns the workspace as it is afterwards, when a named box may have got its worktree back."""
    if Relocation.abandoned(workspace.engine, new=str(workspace.root)):
        with box_mutex(workspace):  # which finishes it, or deletes the half-made copies
            pass
    if is_new(workspace) and (old := earlier_place(workspace)):
        _offer(old, workspace, ask)
    return workspace.for_box(workspace.box) if workspace.box else workspace


def _offer(old: Workspace, workspace: Workspace, ask: trust.Ask) -> None:
    busy = [(box, work[0]) for box in boxes_of(old) if (work := work_in(box))]
    ending = f" That ends `{busy[0][1][:60]}` in its old box." if busy else ""
    question = f"Has this project moved here from {with_tilde(old.root)}? If so, its data is moved here too."
    if not ask(question + ending):
        return
    if run := next((box for box, _ in busy if box.is_run), None):
        hint = f"Wait until it has ended, or end it with `{run.engine.program} stop {run.name}`. Then run this again."
        raise StepFailed("volume-busy", "A run of this project is still working.", hint, unchanged=True)
    with box_mutex(workspace):
        if is_new(workspace):  # another command may have been faster
            relocate(old, trust.last_approved(workspace))
