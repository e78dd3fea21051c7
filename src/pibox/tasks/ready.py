"""Getting ready, and the way back: trust, lock, upgrade, setup, uninstall."""

from functools import partial

from invoke.context import Context

from pibox.errors import BadInput
from pibox.hot.up import bringing_up
from pibox.output.console import Result, ask, printable
from pibox.tasks.box import taken_down
from pibox.tasks.proof import verified, verified_natively
from pibox.tasks.running import ANYWHERE, command, run
from pibox.where import Where
from pibox.work import Step, Work
from pibox.workspace import Workspace, find_workspace


@command()
def trust(c: Context, json: bool = False) -> None:
    """Approve what pibox.toml lets the box reach outside itself, and a native install of it."""

    def work() -> Result:
        from pibox.box import git_watch
        from pibox.config.project import load_project
        from pibox.trust import approve, changes

        project = load_project(find_workspace())
        diff = changes(project)
        natively = approve(project)
        lines = ["\n  ".join(["Approved:", *diff])] if diff else []
        if keys := dict.fromkeys(line[2:].partition(" ")[0] for line in natively if " in pibox.lock = " not in line):
            lines.append(f"Approved, should you install it natively: {', '.join(keys)}")
        elif natively:
            lines.append("Approved, should you install it natively: pibox.lock")
        if in_git := git_watch.approve(project.workspace):
            lines.append(f"Taken as your own: {', '.join(in_git)}")
        fields = {"changes": diff, "native": natively, "git": in_git}
        return Result(printable("\n".join(lines)) or "Nothing to approve.", fields)

    run(work, json)


@command(
    at=("native", "host"),
    update="Move every pin to the newest that pibox.toml allows.",
    package="Move only this pin. Can be repeated.",
)
def lock(
    c: Context,
    update: bool = False,
    package: list[str] | None = None,
    locked: bool = False,
    json: bool = False,
    *,
    where: Where,
) -> None:
    """Pin pi and each package in pibox.lock. Pins that still fit stay."""

    def step(native: bool, workspace: Workspace) -> Result:
        from pibox.box import lifecycle as of_a_box
        from pibox.native import lifecycle as of_an_install
        from pibox.output.image import lock_result

        if locked and (update or package):
            raise BadInput("usage", "--locked forbids what --update asks for.", "Give one of them.")
        locking = of_an_install.lock if native else of_a_box.lock
        return lock_result(*locking(workspace, ask, locked=locked, update=update, only=package or []))

    run(lambda: where.do(Work(partial(step, False), partial(step, True))), json)


@command(at=ANYWHERE, check="Only list what is newer.", package="Upgrade only this pin. Can be repeated.")
def upgrade(
    c: Context, check: bool = False, package: list[str] | None = None, json: bool = False, *, where: Where
) -> None:
    """Move the pins, verify the new image on a copy of your set-up, and only then switch to it."""

    def step(native: bool, workspace: Workspace) -> Result:
        from pibox.output.upgrade import upgrade_result
        from pibox.upgrade import upgrade, upgrade_natively

        upgrading = upgrade_natively if native else upgrade
        return upgrade_result(upgrading(workspace, ask, only=package or [], check=check), check=check)

    run(lambda: where.do(Work(partial(step, False), partial(step, True), makes_workspace=not check)), json)


def setting_up(*, locked: bool, dry_run: bool) -> Work:
    def both(first: Step | None, second: Step) -> Step:
        assert first
        return lambda workspace: first(workspace).then(second(workspace))

    up = bringing_up(locked=locked, dry_run=dry_run)
    return (
        up if dry_run else up._replace(in_box=both(up.in_box, verified), natively=both(up.natively, verified_natively))
    )


@command(at=(*ANYWHERE, "sudo"))
def setup(c: Context, locked: bool = False, dry_run: bool = False, json: bool = False, *, where: Where) -> None:
    """Lock, build, start and verify: all that it takes."""
    place = where._replace(sudo=where.sudo and not (dry_run and bool(where.hosts)))
    run(lambda: place.do(setting_up(locked=locked, dry_run=dry_run)), json)


@command(at=ANYWHERE)
def uninstall(c: Context, dry_run: bool = False, json: bool = False, *, where: Where) -> None:
    """Take a native install away, or a host's box. Your own files and the home volume stay."""

    def in_box(workspace: Workspace) -> Result:
        from pibox.box.state import find_box
        from pibox.hosts.visit import clear_uploads

        if not workspace.away:
            raise BadInput("usage", "uninstall needs --native or --host.", "To remove the box here, run: pibox down")
        if dry_run:
            box = find_box(workspace)
            text = f"To do: remove {box.name}, and keep its volume." if box else "There is no box."
            return Result(text, {"removed": False, "dry_run": True})
        clear_uploads()
        return taken_down(workspace)

    def natively(workspace: Workspace) -> Result:
        from pibox.native import lifecycle
        from pibox.output.native import removal_result

        return removal_result(lifecycle.uninstall(workspace, dry_run=dry_run), dry_run=dry_run)

    run(lambda: where.do(Work(in_box, natively, runs_pi=False)), json)
