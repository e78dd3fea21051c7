"""Looking at what an agent did, and taking it back: diff, undo."""

from typing import Any

from pibox.command.selector import Needs, TargetSelector
from pibox.command.task import ANYWHERE, command, one_of, passed_on
from pibox.core.advice import Advice, Selection
from pibox.core.errors import BadInput, StepFailed
from pibox.features.data.moved import with_its_data
from pibox.project.workspace import Workspace
from pibox.system.console import Result, ask, tell

WITHOUT_PI = Needs(runs_pi=False, config=False)
SNAPSHOT = "ID: A session or a prompt from `undo --list`. By default, the last session that changed something."


@command(
    at=(*ANYWHERE, "cluster"),
    bare="snapshot",
    trailing="[-- PATH...]",
    snapshot=SNAPSHOT,
    all_="Show every change since that session or prompt began, whoever made it.",
    stat="List the changes, without the patch.",
    home="Compare pi's folder, and not the workspace.",
    run="NAME: Show the work of this run.",
)
def diff(
    where: TargetSelector,
    snapshot: str | None = None,
    stat: bool = False,
    home: bool = False,
    run: str | None = None,
    all_: bool = False,
) -> Result:
    """Show what the agent has changed.

    It covers ignored files and git's branches too, and points out files that may run outside the box.

    Examples:
        pibox diff
        pibox diff --all --stat
        pibox diff 4f9c02ab -- src
    """
    from pibox.features.undo import undo as checkpoints
    from pibox.features.undo.output import diff_result
    from pibox.features.undo.undo import UndoRequest

    if run is not None:
        from pibox.features.runs.output import work_of

        for flag, value in {
            "snapshot": snapshot,
            "all": all_,
            "home": home,
            "native": where.native,
            "box": where.box,
        }.items():
            one_of(run=True, **{flag: value})
        here = where._replace(hosts=(), cluster=None)  # the branch is on this machine, wherever the run was
        return here.run(lambda workspace: diff_result(work_of(workspace, run, passed_on(), with_patch=not stat)))
    if where.cluster is not None:
        shell = Advice("shell", (), Selection(cluster=where.cluster))
        hint = f"To see a run's work, add --run NAME. To see what changed in the pod, run `git diff` in `{shell}`."
        raise BadInput("usage", "pibox takes no checkpoints in a pod, so there is nothing to compare with.", hint)
    selection = UndoRequest(snapshot, passed_on(), home, all_)
    return where.run(
        lambda workspace: diff_result(checkpoints.diff(with_its_data(workspace), selection, with_patch=not stat)),
        WITHOUT_PI,
    )


@command(
    at=ANYWHERE,
    bare="snapshot",
    trailing="[-- PATH...]",
    snapshot=SNAPSHOT,
    all_="Take back every change since that session or prompt began, your own too.",
    list_="List the sessions, with their prompts.",
    home="Restore pi's folder, with its transcripts and settings, and not the workspace.",
    yes="Do not ask.",
)
def undo(
    where: TargetSelector,
    snapshot: str | None = None,
    list_: bool = False,
    home: bool = False,
    dry_run: bool = False,
    yes: bool = False,
    all_: bool = False,
) -> Result:
    """Take back what the agent has changed, and keep your own changes.

    It shows its plan and asks first. You can take the undo back too.

    Examples:
        pibox undo
        pibox undo -- src/main.py
        pibox undo --list
        pibox undo 4f9c02ab --home
    """
    from pibox.features.undo import undo as checkpoints
    from pibox.features.undo.output import list_result, plan_result, plan_text, undo_result
    from pibox.features.undo.undo import UndoRequest, snapshots

    def confirm(plan: dict[str, Any]) -> None:
        tell(plan_text(plan))
        if (answer := ask("Undo these changes?")) is None:
            raise BadInput("usage", "There is no terminal to ask on.", "To go ahead, add --yes.", unchanged=True)
        if not answer:
            raise StepFailed("declined", "Nothing was changed.")

    def step(workspace: Workspace) -> Result:
        workspace = with_its_data(workspace)
        if list_:
            return list_result([*snapshots(workspace)])
        if dry_run:
            return plan_result(checkpoints.plan(workspace, selection))
        return undo_result(checkpoints.undo(workspace, selection, None if yes else confirm))

    selection = UndoRequest(snapshot, passed_on(), home, all_)
    if list_ and (snapshot or selection.paths):
        raise BadInput("usage", "--list takes no id and no path.")
    one_of(list=list_, yes=yes)
    one_of(list=list_, all=all_)
    if where.is_several and not (list_ or dry_run):
        raise BadInput("usage", "undo works on one host at a time.")
    return where.run(step, WITHOUT_PI)
