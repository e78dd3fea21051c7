"""Beyond one box: list, prune, export."""

from invoke.context import Context

from pibox.output.console import Result, ask
from pibox.tasks.running import command, run
from pibox.where import Where
from pibox.work import Work
from pibox.workspace import Workspace, find_workspace


@command("list", at=("host", "jobs"))
def list_(c: Context, json: bool = False, *, where: Where) -> None:
    """List every box on the engine, with its state, workspace, volume and size."""

    def in_box(_: Workspace) -> Result:
        from pibox.box.listing import boxes
        from pibox.output.listing import listing_result

        return listing_result(boxes())

    run(lambda: where.do(Work(in_box, is_of_engine=True)), json)


@command(at=("host", "jobs"))
def prune(c: Context, dry_run: bool = False, json: bool = False, *, where: Where) -> None:
    """Remove pibox's images that no container uses. It touches nothing else on the engine."""

    def in_box(workspace: Workspace) -> Result:
        from pibox.image import pruning

        tags = pruning.prune(workspace, dry_run=dry_run)
        text = "\n".join(f"{'To remove:' if dry_run else 'Removed'} {tag}" for tag in tags)
        return Result(text or "pibox has no unused image.", {"images": tags, "dry_run": dry_run})

    run(lambda: where.do(Work(in_box, is_of_engine=True)), json)


@command(
    format="compose, devcontainer or kubernetes.", image="The pushed image to name in it, in place of one built here."
)
def export(c: Context, format: str, image: str | None = None) -> None:
    """Print the box as a file for another tool: export FORMAT"""

    def work() -> Result:
        from pibox import export as exporting

        return Result(exporting.export(find_workspace(), ask, format, image))

    run(work)
