"""The box: build, up, recreate, down, status, logs."""

import shlex

from invoke.context import Context

from pibox import hot
from pibox.box.session import logs_text, show_logs
from pibox.errors import BadInput
from pibox.output.box import status_result
from pibox.output.console import Result, ask, printable
from pibox.tasks.proof import verified
from pibox.tasks.running import ANYWHERE, ON_HOSTS, command, run
from pibox.where import Where
from pibox.work import Work
from pibox.workspace import Workspace


@command(at=ON_HOSTS)
def build(c: Context, locked: bool = False, json: bool = False, *, where: Where) -> None:
    """Build the image, and tag it once pi has loaded its packages."""

    def in_box(workspace: Workspace) -> Result:
        from pibox.box.lifecycle import build_image
        from pibox.output.image import image_result

        return image_result(build_image(workspace, ask, locked=locked))

    run(lambda: where.do(Work(in_box)), json)


@command(at=ANYWHERE)
def up(c: Context, locked: bool = False, dry_run: bool = False, json: bool = False, *, where: Where) -> None:
    """Start the box. One that is out of date is replaced if it is idle."""
    run(lambda: where.do(hot.bringing_up(locked=locked, dry_run=dry_run)), json)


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
    return Result(text, {"removed": box is not None}, summary=text)


@command(at=ON_HOSTS)
def down(c: Context, json: bool = False, *, where: Where) -> None:
    """Stop and remove the container. The home volume stays."""
    run(lambda: where.do(Work(taken_down)), json)


@command(at=ANYWHERE)
def status(c: Context, json: bool = False, *, where: Where) -> None:
    """Show the box, its image and volume, and whether they are up to date."""

    def in_box(workspace: Workspace) -> Result:
        from pibox.box import inspection

        return status_result(inspection.status(workspace), applied=False)

    def natively(workspace: Workspace) -> Result:
        from pibox.native import state
        from pibox.output.native import native_result

        return native_result(state.status(workspace), applied=False)

    run(lambda: where.do(Work(in_box, natively, describes_host=True, runs_pi=False)), json)


@command(at=ON_HOSTS, follow="Keep printing as the box writes.")
def logs(c: Context, follow: bool = False, *, where: Where) -> None:
    """Show what the box said at its starts."""

    def work() -> Result:
        if not where.is_several:
            return where.do(Work(lambda workspace: Result(status=show_logs(workspace, follow=follow))))
        if follow:
            raise BadInput("usage", "--follow works on one host at a time.")
        return where.do(Work(lambda workspace: Result(printable(logs_text(workspace)))))

    run(work)
