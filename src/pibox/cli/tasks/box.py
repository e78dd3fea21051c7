"""Starting and stopping: up, recreate, down, list, prune, uninstall."""

from pibox.cli.everyday import UP_NEEDS, brought_up
from pibox.cli.render.console import Result, ask
from pibox.cli.render.status import plan_result, removal_result, status_result
from pibox.cli.selector import CONTAINER, Needs, TargetSelector
from pibox.cli.tasks.checks import verified
from pibox.cli.tasks.running import ANYWHERE, ON_HOSTS, command, one_of
from pibox.project.workspace import Workspace

ENGINE_ONLY = Needs(container=True, project=False)


def planned(where: TargetSelector, *, locked: bool) -> Result:
    from pibox.commands.status import plan

    where = where._replace(sudo=False) if where.hosts else where  # a dry run installs nothing
    return where.run(lambda workspace: plan_result(plan(workspace, ask, locked=locked)), Needs(host_summary=True))


@command(at=ANYWHERE, worktree="BRANCH: Start a named box in a git worktree of this branch. --box sets its name.")
def up(where: TargetSelector, locked: bool = False, dry_run: bool = False, worktree: str | None = None) -> Result:
    """Start the box, or bring it up to date.

    pibox first locks and builds, if it has to. A box that is out of date is replaced if it is idle. If anything is
    running in it, it is kept and you get a warning. The home volume is always kept.

    Examples:
        pibox up
        pibox up --worktree fix-login
    """
    one_of(worktree=worktree, cluster=where.cluster)
    if one_of(worktree=worktree, dry_run=dry_run) == "dry-run":
        return planned(where, locked=locked)
    if not worktree:
        return where.run(lambda workspace: brought_up(workspace, locked=locked), UP_NEEDS)
    from pibox.commands.worktree import with_worktree
    from pibox.targets.container.worktree import box_for

    named = where._replace(box=where.box or box_for(worktree))
    return named.run(lambda workspace: brought_up(with_worktree(workspace, ask, worktree), locked=locked), UP_NEEDS)


@command(
    at=ON_HOSTS,
    needs=Needs(container=True, folder=True),
    fresh_home="Also back up the home volume and empty it, then verify. The data of services is kept.",
)
def recreate(workspace: Workspace, locked: bool = False, fresh_home: bool = False) -> Result:
    """Replace the box's container, even while it is in use.

    Whatever runs in the box is ended. The home volume is kept.

    Examples:
        pibox recreate
    """
    one_of(fresh_home=fresh_home, cluster=workspace.cluster)
    if not fresh_home:
        return brought_up(workspace, locked=locked, force=True)
    from pibox.cli.render.volume import restore_advice
    from pibox.commands import home

    with home.fresh_home(workspace, ask, locked=locked) as (status, backup):
        checked = status_result(status, applied=True).then(verified(workspace))
    return checked.then(restore_advice(backup))._replace(summary="")


@command(
    at=ON_HOSTS,
    needs=CONTAINER,
    volume="Also back up and delete the home volume and the services' data, and delete the folders in box.private.",
    private="Also delete this box's folders in box.private, but keep the home volume.",
    snapshots="Also delete all checkpoints of this workspace, so that nothing can be undone any more.",
)
def down(workspace: Workspace, volume: bool = False, private: bool = False, snapshots: bool = False) -> Result:
    """Stop and remove the box's container, and its services.

    The home volume is kept, so `pibox up` brings the box back with your transcripts and settings.

    Examples:
        pibox down
        pibox down --box review
    """
    from pibox.cli.render.volume import (
        down_result,
        down_with_volumes_result,
        with_deleted_snapshots,
        with_kept_runs,
        with_kept_snapshots,
    )
    from pibox.commands import uninstall

    one_of(private=private, cluster=workspace.cluster)
    one_of(snapshots=snapshots, cluster=workspace.cluster)
    uninstall.require_one_box(workspace)
    if volume:
        runs = uninstall.runs_with_volumes(workspace)  # first, so that a failure here cannot hide where the backup is
        result = with_kept_runs(down_with_volumes_result(workspace, uninstall.down_with_volumes(workspace, ask)), runs)
    else:
        result = down_result(workspace, uninstall.down(workspace, with_private=private))
    if snapshots:
        return with_deleted_snapshots(result, uninstall.delete_snapshots(workspace))
    return with_kept_snapshots(result) if volume and uninstall.has_snapshots(workspace) else result


@command("list", at=("host", "jobs"), needs=ENGINE_ONLY)
def list_(workspace: Workspace) -> Result:
    """List the boxes and home volumes of all your projects.

    It also lists everything else that pibox has created on the engine.

    Examples:
        pibox list
    """
    from pibox.cli.render.listing import listing_result
    from pibox.targets.container.listing import everything

    return listing_result(*everything(workspace.engine))


@command(at=("host", "jobs"), needs=ENGINE_ONLY)
def prune(workspace: Workspace, dry_run: bool = False) -> Result:
    """Delete the pibox images that no container uses.

    No other image is touched, and no container or volume.

    Examples:
        pibox prune --dry-run
    """
    from pibox.commands.prune import prune

    tags = prune(workspace, dry_run=dry_run)
    text = "\n".join(f"{'To remove:' if dry_run else 'Removed'} {tag}" for tag in tags)
    return Result(text or "There are no unused pibox images.", {"images": tags, "dry_run": dry_run})


@command(at=ANYWHERE, needs=Needs(runs_pi=False))
def uninstall(workspace: Workspace, dry_run: bool = False) -> Result:
    """Undo `setup --host` or `setup --native`.

    Your own files and the home volume are kept.

    Examples:
        pibox uninstall --host nas
        pibox uninstall --native --dry-run
    """
    from pibox.commands.uninstall import uninstall

    return removal_result(uninstall(workspace, dry_run=dry_run), dry_run=dry_run)
