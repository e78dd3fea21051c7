"""`pibox import`."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from pibox.commands.mutex import box_mutex
from pibox.core import effects
from pibox.core.paths import BOX_HOME
from pibox.image.tools import tools_image
from pibox.project import trust
from pibox.project.approved import ApprovedProject
from pibox.project.config.mounts import parse_mount
from pibox.project.config.sources import Folder, Npm, identity
from pibox.project.manifest import manifest
from pibox.project.workspace import Workspace
from pibox.targets import sessions
from pibox.targets.container.lookup import find_box
from pibox.targets.container.spec import ensure_volume
from pibox.targets.container.volume import importing
from pibox.targets.container.volume.helper import Helper, pi_folders
from pibox.targets.container.volume.mutex import volume_mutex
from pibox.targets.container.volume.swap import HomeSwap
from pibox.targets.protocol import Report
from pibox_entry import discovery
from pibox_entry.manifest import Package
from pibox_entry.observe_files import offers
from pibox_entry.transfer.supplied import Supplied, digest_of


def import_from(
    workspace: Workspace, ask: trust.Ask, source: str, maps: list[str], *, dry_run: bool, handled: Sequence[str] = ()
) -> dict[str, Any]:
    """`handled` are paths in the home, and items of the settings, to leave out without a word."""
    pairs = importing.parse_map(maps)
    with box_mutex(workspace):
        project = trust.approved_project(workspace, ask)
        effects.untouched(HomeSwap.subject, "Nothing was imported.")
        origin, supplied = importing.locate(workspace.engine, source, project.volume), _supplied_by(project, handled)
        helper = Helper(workspace.engine, tools_image(project), project.volume, env=pi_folders(project))
        with volume_mutex(workspace.engine, project.volume):
            if dry_run and not workspace.engine.api.volume(project.volume):
                helper = replace(helper, volume=None)
            else:
                ensure_volume(project)
            outcome = importing.copy_in(helper, origin, pairs, workspace, dry_run=dry_run, supplied=supplied)
        box = find_box(workspace)
        # The import may have brought another copy of a vendored package.
        report = sessions.converge(box.as_user) if box and box.running and not dry_run else Report()
    return {**outcome, "notes": report.notes, "problems": [*outcome["problems"], *report.problems]}


def _supplied_by(project: ApprovedProject, handled: Sequence[str]) -> Supplied:
    wanted, config = manifest(project, None)[0], project.config
    loaded = [package for package in wanted.packages if package.register]
    # Where the config takes only a part of a source, the other pi's entry may load more.
    whole = [config.packages[each.name] for each in loaded if each.path == each.root and not each.link]
    mounted = [parse_mount(text).target for text in config.box.mounts]
    return Supplied(
        packages={
            f"{'npm' if isinstance(each.origin, Npm) else 'git'}:{identity(each.origin)}": each.filters
            for each in whole
            if not isinstance(each.origin, Folder)
        },
        names=[package.name for package in loaded],
        loaded=[digest_of(file) for package in loaded for file in _loaded_files(project, package)],
        files={place: file.digest for place, file in wanted.files.items()},
        settings=config.settings,
        folders=[
            str(project.workspace.folder),
            *(package.root for package in wanted.packages),
            *mounted,
            *(f"~{path.removeprefix(BOX_HOME)}" for path in mounted if path.startswith(f"{BOX_HOME}/")),
        ],
        handled=list(handled),
    )


def _loaded_files(project: ApprovedProject, package: Package) -> Iterator[str]:
    """Yields the extensions and the linked skills of a package whose source is on this machine."""
    declared = project.config.packages[package.name]
    if not isinstance(origin := declared.origin, Folder):
        return
    root = project.real_path(project.host_path(origin.path))
    here = package._replace(root=str(root), path=str(root) if root.is_file() else declared.entry(str(root)))
    for path in [offer.target for offer in offers(here, [])] if package.link else [here.path]:
        files = [*discovery.extension_files(path), f"{path}/SKILL.md"]
        yield from (file for file in files if f"{os.path.realpath(file)}/".startswith(f"{root}/"))
