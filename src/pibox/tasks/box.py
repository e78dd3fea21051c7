"""The box: build, up, recreate, down, status, logs."""

import shlex

from invoke.context import Context

from pibox.box.session import logs_text, show_logs
from pibox.errors import BadInput
from pibox.hot.up import bringing_up
from pibox.output.box import status_result
from pibox.output.console import Result, ask, printable
from pibox.tasks.proof import verified
from pibox.tasks.running import ANYWHERE, ON_HOSTS, command, one_of, run
from pibox.where import Where
from pibox.work import Work
from pibox.workspace import Workspace


@command(
    at=ON_HOSTS,
    push="Push it under this name. It is then built from pibox.toml alone.",
    platform="Build it from pibox.toml alone for this platform, such as linux/arm64.",
)
def build(
    c: Context,
    push: str | None = None,
    platform: str | None = None,
    locked: bool = False,
    json: bool = False,
    *,
    where: Where,
) -> None:
    """Build the image, and tag it once pi has loaded its packages."""

    def in_box(workspace: Workspace) -> Result:
        from pibox.box.lifecycle import build_image
        from pibox.image.publishing import publish
        from pibox.output.image import image_result

        if not (push or platform):
            return image_result(build_image(workspace, ask, locked=locked))
        image, reference, digest = publish(workspace, ask, push, platform, locked=locked)
        pushed = Result(f"Pushed {reference}@{digest}", {"pushed": {"reference": reference, "digest": digest}})
        return image_result(image).then(pushed if reference else Result())

    run(lambda: where.do(Work(in_box)), json)


@command(at=ANYWHERE, worktree="Give the box a git worktree of this branch. Without --box, it is named for the branch.")
def up(
    c: Context,
    locked: bool = False,
    dry_run: bool = False,
    worktree: str | None = None,
    json: bool = False,
    *,
    where: Where,
) -> None:
    """Start the box. One that is out of date is replaced if it is idle."""

    def work() -> Result:
        if not worktree:
            return where.do(bringing_up(locked=locked, dry_run=dry_run))
        from pibox.box.worktree import box_for

        one_of(worktree=worktree, **{"dry-run": dry_run})
        named = where._replace(box=where.box or box_for(worktree))
        return named.do(bringing_up(locked=locked, dry_run=False, branch=worktree))

    run(work, json)


@command(at=ON_HOSTS, fresh_home="Back up the home volume, empty it, start on it, and verify.")
def recreate(c: Context, locked: bool = False, fresh_home: bool = False, json: bool = False, *, where: Where) -> None:
    """Replace the container, even while it is in use. The home volume stays."""

    def in_box(workspace: Workspace) -> Result:
        from pibox.box import home, lifecycle
        from pibox.output.volume import backup_fields

        if not fresh_home:
            return status_result(lifecycle.up(workspace, ask, locked=locked, recreate=True)[0], applied=True)
        status, backup = home.fresh_home(workspace, ask, locked=locked)
        way_back = f"To go back: pibox restore {shlex.quote(str(backup.file))} --replace" if backup else ""
        result = status_result(status, applied=True).then(verified(workspace))
        return result.then(Result(way_back, backup_fields(backup)))._replace(summary="")

    run(lambda: where.do(Work(in_box, makes_workspace=True)), json)


def taken_down(workspace: Workspace) -> Result:
    from pibox.box import lifecycle

    box = lifecycle.down(workspace)
    text = f"Removed {box.name}. The volume {box.label('volume')} is kept." if box else "There is no box."
    return Result(text + _worktree_note(workspace), {"removed": box is not None}, summary=text)


def _worktree_note(workspace: Workspace) -> str:
    folder = shlex.quote(str(workspace.folder))
    remove = f"git worktree unlock {folder} && git worktree remove {folder}"
    return f"\nIts worktree is kept. To remove that too: {remove}" if workspace.worktree else ""


@command(at=ON_HOSTS, volume="Also back up and delete the home volume, and delete the box's private folders.")
def down(c: Context, volume: bool = False, json: bool = False, *, where: Where) -> None:
    """Stop and remove the container. The home volume stays."""

    def with_volumes(workspace: Workspace) -> Result:
        from pibox.box.home import down_with_volumes
        from pibox.output.volume import backup_fields

        box, volumes, backup = down_with_volumes(workspace, ask)
        gone = [*([box.name] if box else []), *(f"the volume {name}" for name in volumes)]
        text = f"Removed {', '.join(gone)}." if gone else "There is no box, and no volume."
        text += f"\nTo have its home back: pibox restore {shlex.quote(str(backup.file))}" if backup else ""
        fields = {"removed": box is not None, "volumes": volumes, **backup_fields(backup)}
        return Result(text + _worktree_note(workspace), fields)

    run(lambda: where.do(Work(with_volumes if volume else taken_down)), json)


@command(at=ANYWHERE)
def status(c: Context, json: bool = False, *, where: Where) -> None:
    """Show the box, its image and volume, and whether they are up to date."""

    def in_box(workspace: Workspace) -> Result:
        from pibox.box import git_watch, inspection

        changed = git_watch.changed(workspace)
        result = status_result(inspection.status(workspace), applied=False)
        return result._replace(summary="" if changed else result.summary).then(
            Result(printable(f"warning: {git_watch.warning(changed)}") * bool(changed), {"git_changed": changed})
        )

    def natively(workspace: Workspace) -> Result:
        from pibox.native import state
        from pibox.output.native import native_result

        return native_result(state.status(workspace), applied=False)

    run(lambda: where.do(Work(in_box, natively, describes_host=True, runs_pi=False)), json)


@command(at=ON_HOSTS, follow="Keep printing as the box writes.", network="List what the seal has allowed and denied.")
def logs(c: Context, follow: bool = False, network: bool = False, json: bool = False, *, where: Where) -> None:
    """Show what the box said at its starts."""

    def of_the_network(workspace: Workspace) -> Result:
        from pibox.config.project import load_project
        from pibox.output.network import network_result
        from pibox.seal import journal

        project = load_project(workspace)
        if not project.config.seal:
            raise BadInput("usage", "Only a sealed box has a gateway to ask.", "Add [seal] to pibox.toml.")
        return network_result(journal.rows(workspace), project.config.seal.allow)

    def work() -> Result:
        if one_of(follow=follow, network=network) == "network":
            return where.do(Work(of_the_network))
        if json:
            raise BadInput("usage", "--json goes with --network.")
        if not where.is_several:
            return where.do(Work(lambda workspace: Result(status=show_logs(workspace, follow=follow))))
        if follow:
            raise BadInput("usage", "--follow works on one host at a time.")
        return where.do(Work(lambda workspace: Result(printable(logs_text(workspace)))))

    run(work, json)
