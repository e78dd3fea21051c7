"""The box: build, up, recreate, down, status, logs."""

import shlex

from invoke.context import Context

from pibox import hot
from pibox.box.session import show_logs
from pibox.output.box import status_result
from pibox.output.console import Result, ask
from pibox.tasks.proof import verified
from pibox.tasks.running import command, run
from pibox.workspace import find_workspace


@command()
def build(c: Context, locked: bool = False, json: bool = False) -> None:
    """Build the image, and tag it once pi has loaded its packages."""

    def work() -> Result:
        from pibox.box.lifecycle import build_image
        from pibox.output.image import image_result

        return image_result(build_image(find_workspace(), ask, locked=locked))

    run(work, json)


def planned(locked: bool) -> Result:
    from pibox.box.preview import preview

    plan = preview(find_workspace(), ask, locked=locked)
    result = status_result(plan.status, applied=False, steps=plan.steps)
    idle = "" if plan.steps or plan.status.report["changes"] or result.error else "\nNothing to do."
    return result._replace(
        text=result.text + idle, fields={**(result.fields or {}), "steps": plan.steps, "dry_run": True}
    )


@command()
def up(c: Context, locked: bool = False, dry_run: bool = False, json: bool = False) -> None:
    """Start the box. One that is out of date is replaced if it is idle."""
    run(lambda: planned(locked) if dry_run else hot.up(locked=locked), json)


@command(fresh_home="Back up the home volume, empty it, start on it, and verify.")
def recreate(c: Context, locked: bool = False, fresh_home: bool = False, json: bool = False) -> None:
    """Replace the container, even while it is in use. The home volume stays."""

    def work() -> Result:
        from pibox.box import home, lifecycle
        from pibox.output.volume import backup_fields

        if not fresh_home:
            return status_result(lifecycle.up(find_workspace(), ask, locked=locked, recreate=True)[0], applied=True)
        status, backup = home.fresh_home(find_workspace(), ask, locked=locked)
        way_back = f"To go back: pibox restore {shlex.quote(str(backup.file))} --replace" if backup else ""
        return status_result(status, applied=True).then(verified(None)).then(Result(way_back, backup_fields(backup)))

    run(work, json)


@command()
def down(c: Context, json: bool = False) -> None:
    """Stop and remove the container. The home volume stays."""

    def work() -> Result:
        from pibox.box import lifecycle

        box = lifecycle.down(find_workspace())
        text = f"Removed {box.name}. The volume {box.label('volume')} is kept." if box else "There is no box."
        return Result(text, {"removed": box is not None})

    run(work, json)


@command()
def status(c: Context, json: bool = False) -> None:
    """Show the box, its image and volume, and whether they are up to date."""

    def work() -> Result:
        from pibox.box import inspection

        return status_result(inspection.status(find_workspace()), applied=False)

    run(work, json)


@command(follow="Keep printing as the box writes.")
def logs(c: Context, follow: bool = False) -> None:
    """Show what the box said at its starts."""
    run(lambda: Result(status=show_logs(find_workspace(), follow=follow)))
