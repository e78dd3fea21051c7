"""The volume: backup, restore, import, settings."""

from pathlib import Path

from invoke.context import Context

from pibox.errors import BadInput
from pibox.output.console import Result, ask
from pibox.tasks.running import ANYWHERE, ON_HOSTS, command, run
from pibox.where import Where
from pibox.work import Work
from pibox.workspace import Workspace


@command(at=ON_HOSTS, to="The file to write, or a folder for it. Default: under $XDG_DATA_HOME/pibox/backups.")
def backup(c: Context, to: str | None = None, json: bool = False, *, where: Where) -> None:
    """Write the whole home volume to a tar file."""

    def in_box(workspace: Workspace) -> Result:
        from pibox.box import home
        from pibox.output.volume import backup_result

        return backup_result(*home.backup(workspace, ask, to))

    def work() -> Result:
        if where.is_several and to and not to.endswith("/") and not Path(to).expanduser().is_dir():
            raise BadInput("usage", "Several hosts cannot share one file.", "Give --to a folder, with / at its end.")
        return where.do(Work(in_box))

    run(work, json)


@command(at=ON_HOSTS, file="A backup.", replace="Back up a volume that is not empty, and then replace its content.")
def restore(c: Context, file: str, replace: bool = False, json: bool = False, *, where: Where) -> None:
    """Check a backup, then fill the empty home volume from it: restore FILE"""

    def in_box(workspace: Workspace) -> Result:
        from pibox.box import home
        from pibox.output.volume import restore_result

        return restore_result(home.restore_file(workspace, ask, Path(file).expanduser(), replacing=replace))

    run(lambda: where.do(Work(in_box, makes_workspace=True)), json)


@command(
    "import",
    at=ON_HOSTS,
    source="A Docker volume, or a folder such as ~/.pi.",
    map="OLD=NEW: where a workspace is now. Can be repeated.",
)
def import_(
    c: Context, source: str, map: list[str] | None = None, dry_run: bool = False, json: bool = False, *, where: Where
) -> None:
    """Copy transcripts, settings, skills and handoffs in, overwriting nothing: import SOURCE"""

    def in_box(workspace: Workspace) -> Result:
        from pibox.box import home
        from pibox.output.volume import import_result

        outcome = home.import_from(workspace, ask, source, map or [], dry_run=dry_run)
        return import_result(outcome, str(workspace.folder), dry_run=dry_run)

    run(lambda: where.do(Work(in_box, makes_workspace=not dry_run)), json)


@command(at=ANYWHERE, reset="Take back the default of this setting, table or file. Can be repeated.")
def settings(c: Context, reset: list[str] | None = None, json: bool = False, *, where: Where) -> None:
    """Show where the volume differs from [settings] and [files]."""

    def in_box(workspace: Workspace) -> Result:
        from pibox.box import lifecycle
        from pibox.box.state import converge
        from pibox.output.volume import settings_result

        return settings_result(converge(lifecycle.running_box(workspace, ask), "settings", *(reset or [])))

    def natively(workspace: Workspace) -> Result:
        from pibox.native import lifecycle
        from pibox.output.volume import settings_result

        return settings_result(lifecycle.settings(workspace, ask, reset or []))

    run(lambda: where.do(Work(in_box, natively, makes_workspace=True)), json)
