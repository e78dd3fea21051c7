"""Getting ready: trust, lock, upgrade, setup."""

from invoke.context import Context

from pibox import hot
from pibox.output.console import Result, ask, printable
from pibox.tasks.box import planned
from pibox.tasks.proof import verified
from pibox.tasks.running import command, run
from pibox.workspace import find_workspace


@command()
def trust(c: Context, json: bool = False) -> None:
    """Approve what pibox.toml lets the box reach outside itself."""

    def work() -> Result:
        from pibox.config.project import load_project
        from pibox.trust import approve, changes

        project = load_project(find_workspace())
        diff = changes(project)
        approve(project)
        return Result(
            printable("\n  ".join(["Approved:", *diff])) if diff else "Nothing to approve.", {"changes": diff}
        )

    run(work, json)


@command(update="Move every pin to the newest that pibox.toml allows.", package="Move only this pin. Can be repeated.")
def lock(
    c: Context, update: bool = False, package: list[str] | None = None, locked: bool = False, json: bool = False
) -> None:
    """Pin pi and each package in pibox.lock. Pins that still fit stay."""

    def work() -> Result:
        from pibox.box import lifecycle
        from pibox.output.image import lock_result

        return lock_result(lifecycle.lock(find_workspace(), ask, locked=locked, update=update, only=package or []))

    run(work, json)


@command(check="Only list what is newer.", package="Upgrade only this pin. Can be repeated.")
def upgrade(c: Context, check: bool = False, package: list[str] | None = None, json: bool = False) -> None:
    """Move the pins, verify the new image on a copy of your set-up, and only then switch to it."""

    def work() -> Result:
        from pibox.output.upgrade import upgrade_result
        from pibox.upgrade import upgrade

        return upgrade_result(upgrade(find_workspace(), ask, only=package or [], check=check), check=check)

    run(work, json)


@command()
def setup(c: Context, locked: bool = False, dry_run: bool = False, json: bool = False) -> None:
    """Lock, build, start and verify: all that it takes."""
    run(lambda: planned(locked) if dry_run else hot.up(locked=locked).then(verified(junit=None)), json)
