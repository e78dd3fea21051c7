"""The home volume: backup, restore, import, settings."""

from pibox.command.selector import Needs, TargetSelector
from pibox.command.task import ANYWHERE, ON_HOSTS, command
from pibox.core.errors import BadInput
from pibox.core.paths import user_path
from pibox.project.workspace import Workspace
from pibox.system.console import Result, ask


@command(at=ON_HOSTS, to="PATH: The file to write, or a folder for it. The default is ~/.local/share/pibox/backups/.")
def backup(where: TargetSelector, to: str | None = None) -> Result:
    """Save the home volume and the data of services to a tar file.

    The file holds your transcripts, settings and logins, so keep it private. A service with data is stopped meanwhile.

    Examples:
        pibox backup
        pibox backup --to ~/box.tar
    """

    def step(workspace: Workspace) -> Result:
        from pibox.features.data import home
        from pibox.features.data.output import backup_result

        return backup_result(*home.backup(workspace, to))

    if where.is_several and to and not to.endswith("/") and not user_path(to).is_dir():
        raise BadInput("usage", "Several hosts cannot share one file.", "Give --to a folder, with / at its end.")
    return where.run(step, Needs(container=True, config=False))


@command(
    at=ON_HOSTS,
    needs=Needs(container=True, folder=True),
    file="FILE: A tar file that the backup command wrote.",
    replace="If the volume is not empty, back it up and then replace what it holds.",
)
def restore(workspace: Workspace, file: str, replace: bool = False) -> Result:
    """Restore the home volume from a backup.

    The backup is checked before anything is written. The data of each service in it is restored too.

    Examples:
        pibox restore ~/box.tar --replace
    """
    from pibox.features.data import home
    from pibox.features.data.output import restore_result

    return restore_result(home.restore_file(workspace, ask, user_path(file), replacing=replace))


@command(
    "import",
    at=ON_HOSTS,
    source="SOURCE: A folder such as ~/.pi, or a Docker volume.",
    map="OLD=NEW: The project that was at the path OLD is now at NEW. Can be repeated.",
)
def import_(where: TargetSelector, source: str, map: list[str] | None = None, dry_run: bool = False) -> Result:
    """Copy transcripts, settings and skills from another pi into the box.

    The source is only read, and nothing in the box is overwritten.

    Examples:
        pibox import ~/.pi
        pibox import old-volume --map /workspace=.
    """

    def step(workspace: Workspace) -> Result:
        from pibox.features.data.on_engine.importing import import_from
        from pibox.features.data.output import import_result

        outcome = import_from(workspace, ask, source, map or [], dry_run=dry_run)
        return import_result(outcome, str(workspace.folder), dry_run=dry_run)

    return where.run(step, Needs(container=True, folder=not dry_run))


@command(
    at=ANYWHERE,
    needs=Needs(folder=True),
    reset="KEY: Restore this setting, table or file to its default. Can be repeated.",
)
def settings(workspace: Workspace, reset: list[str] | None = None) -> Result:
    """Show how your pi settings differ from the defaults in pibox.toml.

    The defaults are the [settings] and [files] tables.

    Examples:
        pibox settings
        pibox settings --reset theme
    """
    from pibox.command.up import up
    from pibox.features.data.output import settings_result

    instance = up(workspace, ask)
    instance.converged()
    return settings_result(instance.settings(reset or []))
