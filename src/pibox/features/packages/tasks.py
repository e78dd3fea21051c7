"""The tasks for packages: add, remove, catalog, upgrade, lock."""

from pibox.command.selector import Needs, TargetSelector
from pibox.command.task import ANYWHERE, command, one_of
from pibox.core.advice import advise
from pibox.project.workspace import Workspace
from pibox.system.console import Result, ask


@command(
    at=("native",),
    source="SOURCE: A name from `pibox catalog`, npm:NAME, a git URL, ./folder, apt:NAME or tool:NAME.",
    name="NAME: The package's name in pibox.toml. By default it comes from the source.",
    path="PATH: The package's folder, or a single extension file, inside the source.",
    scripts="Allow the package's npm install scripts to run.",
    dev="Load a folder in place, so that /reload shows your edits.",
)
def add(
    workspace: Workspace,
    source: str,
    name: str | None = None,
    path: str | None = None,
    scripts: bool = False,
    dev: bool = False,
    local: bool = False,
    personal: bool = False,
) -> Result:
    """Add a pi package, a Debian package or a tool, also while pi is open.

    It is first built into a new image, which pi must pass. The running box then gets it too, and keeps running. A
    package's tools, commands and skills are written to the config, so that `verify` fails if one goes missing.

    Examples:
        pibox add pi-subagents
        pibox add apt:sqlite3
        pibox add tool:go=1.25
        pibox add ./my-extension --dev --local
    """
    from pibox.features.packages import editing, package_spec
    from pibox.features.packages.output import edit_result

    layer = one_of(local=local, personal=personal) or "project"
    keys = {key: value for key, value in {"path": path, "scripts": scripts, "dev": dev}.items() if value}
    wanted = package_spec.parse_package_spec(source, workspace, layer, name, keys)
    done, is_in_use = editing.add(workspace, ask, wanted, layer)
    following = "The running box has it now." + ("" if wanted.program else " In an open pi, type /reload.")
    later = f"{advise('pi')}{'' if workspace.native else '. A box that is busy gets it only once it is replaced.'}"
    result = edit_result(done, "added", following if is_in_use else later)
    return result.then(Result(fields={"in_running_box": is_in_use}))


@command(name="NAME: The package's name in the config.")
def remove(workspace: Workspace, name: str, local: bool = False, personal: bool = False) -> Result:
    """Remove a package from the config and the lock.

    Files that the package has saved in the home volume are kept.

    Examples:
        pibox remove pi-subagents
    """
    from pibox.features.packages import editing
    from pibox.features.packages.output import edit_result

    done = editing.remove(workspace, name, one_of(local=local, personal=personal))
    return edit_result(done, "removed", f"{advise('pi')}. If a pi is open in the box, end that one first.")


@command()
def catalog() -> Result:
    """List the packages and presets that pibox knows by name.

    Examples:
        pibox catalog
    """
    from pibox.features.packages.output import catalog_result

    return catalog_result()


@command(
    at=ANYWHERE,
    check="Only list the newer versions.",
    package="NAME: Upgrade only this package or tool, or `pi`. Can be repeated.",
    keep_going="Hold back each new version that fails, and upgrade the rest.",
    personal="Upgrade the packages of your personal config, for all your projects.",
    undo="Return to the versions from before the last upgrade.",
)
def upgrade(
    where: TargetSelector,
    check: bool = False,
    package: list[str] | None = None,
    keep_going: bool = False,
    personal: bool = False,
    undo: bool = False,
) -> Result:
    """Upgrade pi, its packages and your tools, if they still work with your settings.

    The new versions are first tried on a copy of your settings and extensions. If that fails, nothing changes.

    Examples:
        pibox upgrade --check
        pibox upgrade --keep-going
        pibox upgrade --package pi
        pibox upgrade --undo
    """

    def step(workspace: Workspace) -> Result:
        from pibox.features.packages import upgrade as upgrading
        from pibox.features.packages.upgrade import Options
        from pibox.features.packages.upgrade_output import undo_result, upgrade_result

        if undo:
            return undo_result(upgrading.undo(workspace, ask))
        options = Options(package or (), check, keep_going, personal)
        return upgrade_result(upgrading.upgrade(workspace, ask, options), check=check)

    for flag, value in {"check": check, "package": package, "keep_going": keep_going, "personal": personal}.items():
        one_of(undo=undo, **{flag: value})
    return where.run(step, Needs(folder=not check))


@command(
    at=("native", "host"),
    update="Move every pin to the newest version that pibox.toml allows.",
    package="NAME: Move only this package's or tool's pin. Can be repeated.",
    accept_lost_tools="Accept that a package no longer provides a tool that it once had.",
)
def lock(
    workspace: Workspace,
    update: bool = False,
    package: list[str] | None = None,
    locked: bool = False,
    accept_lost_tools: bool = False,
) -> Result:
    """Pin the versions of pi, its packages and your tools in pibox.lock.

    A pin that still fits pibox.toml stays as it is. Nothing is built: `upgrade` also tests the new versions.

    Examples:
        pibox lock
        pibox lock --update
    """
    from pibox.command.building import lock
    from pibox.features.packages.output import lock_result

    one_of(locked=locked, update=update or package)
    one_of(locked=locked, accept_lost_tools=accept_lost_tools)
    pinning, written = lock(
        workspace, ask, locked=locked, update=update, only=package or [], accept_lost_tools=accept_lost_tools
    )
    return lock_result(pinning, written)
