"""`up`."""

from pibox.box import shortcut
from pibox.box.state import Status, converge
from pibox.output.box import as_plan, status_result
from pibox.output.console import Result, ask
from pibox.work import Work
from pibox.workspace import Workspace


def up(workspace: Workspace, *, locked: bool = False) -> Result:
    if known := shortcut.recall(workspace):
        status = Status.of(workspace, known.box, converge(known.box)).noting(known.notes, [])
        return status_result(status._replace(image={"id": known.box.image_id, "tag": known.tag}), applied=True)
    from pibox.box import lifecycle

    return status_result(lifecycle.up(workspace, ask, locked=locked)[0], applied=True)


def bringing_up(*, locked: bool, dry_run: bool, branch: str | None = None) -> Work:
    def in_box(workspace: Workspace) -> Result:
        if branch:
            from pibox.box.worktree import with_worktree

            workspace = with_worktree(workspace, ask, branch)
        if not dry_run:
            return up(workspace, locked=locked)
        from pibox.box.preview import preview

        plan = preview(workspace, ask, locked=locked)
        return as_plan(status_result(plan.status, applied=False, steps=plan.steps), plan.steps)

    def natively(workspace: Workspace) -> Result:
        from pibox.native import lifecycle, state
        from pibox.output.native import native_result

        if not dry_run:
            return native_result(lifecycle.up(workspace, ask, locked=locked), applied=True)
        plan = state.preview(workspace, ask, locked=locked)
        return as_plan(native_result(plan, applied=False), plan.steps)

    return Work(in_box, natively, makes_workspace=not dry_run, describes_host=True)
