"""The volume: backup, restore, import, settings."""

from pathlib import Path

from invoke.context import Context

from pibox.output.console import Result, ask
from pibox.tasks.running import command, run
from pibox.workspace import find_workspace


@command(to="The file to write, or a folder for it. Default: under $XDG_DATA_HOME/pibox/backups.")
def backup(c: Context, to: str | None = None, json: bool = False) -> None:
    """Write the whole home volume to a tar file."""

    def work() -> Result:
        from pibox.box import home
        from pibox.output.volume import backup_result

        return backup_result(*home.backup(find_workspace(), ask, to))

    run(work, json)


@command(file="A backup.", replace="Back up a volume that is not empty, and then replace its content.")
def restore(c: Context, file: str, replace: bool = False, json: bool = False) -> None:
    """Check a backup, then fill the empty home volume from it: restore FILE"""

    def work() -> Result:
        from pibox.box import home
        from pibox.output.volume import restore_result

        return restore_result(home.restore_file(find_workspace(), ask, Path(file).expanduser(), replacing=replace))

    run(work, json)


@command(
    "import",
    source="A Docker volume, or a folder such as ~/.pi.",
    map="OLD=NEW: where a workspace is now. Can be repeated.",
)
def import_(c: Context, source: str, map: list[str] | None = None, dry_run: bool = False, json: bool = False) -> None:
    """Copy transcripts, settings, skills and handoffs in, overwriting nothing: import SOURCE"""

    def work() -> Result:
        from pibox.box import home
        from pibox.output.volume import import_result

        workspace = find_workspace()
        outcome = home.import_from(workspace, ask, source, map or [], dry_run=dry_run)
        return import_result(outcome, str(workspace.root), dry_run=dry_run)

    run(work, json)


@command(reset="Take back the default of this setting, table or file. Can be repeated.")
def settings(c: Context, reset: list[str] | None = None, json: bool = False) -> None:
    """Show where the volume differs from [settings] and [files]."""

    def work() -> Result:
        from pibox.box import lifecycle
        from pibox.box.state import converge
        from pibox.output.volume import settings_result

        box = lifecycle.running_box(find_workspace(), ask)
        return settings_result(converge(box, "settings", *(reset or [])))

    run(work, json)
