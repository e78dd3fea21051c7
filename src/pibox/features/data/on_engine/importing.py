"""`import`: copies pi's files from a folder on this machine, or from another volume. The source is only read."""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import IO, Any

from pibox.command.mutex import box_mutex
from pibox.core import effects
from pibox.core.errors import BadInput, StepFailed
from pibox.core.paths import BOX_HOME, user_path
from pibox.core.process import blocks
from pibox.image.tools import tools_image
from pibox.project import trust
from pibox.project.approved import ApprovedProject
from pibox.project.config.entries import VOLUME_NAME, Folder, Npm, identity, parse_mount
from pibox.project.manifest import manifest
from pibox.project.workspace import Workspace
from pibox.system.engine import Engine
from pibox.targets import sessions
from pibox.targets.container.helper import Helper, pi_folders
from pibox.targets.container.lookup import find_box
from pibox.targets.container.spec import ensure_volume
from pibox.targets.container.volume import HomeSwap, Import, volume_mutex
from pibox.targets.protocol import Report
from pibox_entry import discovery
from pibox_entry.converge.observe import offers
from pibox_entry.manifest import Package
from pibox_entry.protocol import EntryError
from pibox_entry.transfer.send import Sender
from pibox_entry.transfer.supplied import NOTHING, Supplied, digest_of


class Part(Enum):
    ALL = auto()
    WITH_OWN_TRANSCRIPTS = auto()  # and none of another project's
    ONLY_OWN_TRANSCRIPTS = auto()


def _restricted(supplied: Supplied, workspace: Workspace, part: Part) -> Supplied:
    project = "" if part is Part.ALL else str(workspace.main_folder)
    return supplied._replace(project=project, only_transcripts=part is Part.ONLY_OWN_TRANSCRIPTS)


def has_own_transcripts(workspace: Workspace, source: str, maps: list[str]) -> bool:
    """For a volume, only an import can tell."""
    try:
        if isinstance(locate(workspace.engine, source, ""), str):
            return True
        supplied = _restricted(NOTHING, workspace, Part.ONLY_OWN_TRANSCRIPTS)
        return bool(Sender(source, parse_map(maps), BOX_HOME, confined=False, supplied=supplied).files)
    except (BadInput, EntryError):  # the user has deleted it since
        return False


def import_from(
    workspace: Workspace,
    ask: trust.Ask,
    source: str,
    maps: list[str],
    *,
    dry_run: bool,
    handled: Sequence[str] = (),
    part: Part = Part.ALL,
) -> dict[str, Any]:
    """`handled` are paths in the home, and items of the settings, to leave out without a word."""
    pairs = parse_map(maps)
    with box_mutex(workspace):
        project = trust.approved_project(workspace, ask)
        effects.untouched(HomeSwap.subject, "Nothing was imported.")
        origin, supplied = locate(workspace.engine, source, project.volume), _supplied_by(project, handled)
        supplied = _restricted(supplied, workspace, part)
        helper = Helper(workspace.engine, tools_image(project), project.volume, env=pi_folders(project))
        with volume_mutex(workspace.engine, project.volume):
            if dry_run and not workspace.engine.api.volume(project.volume):
                helper = replace(helper, volume=None)
            else:
                ensure_volume(project)
            outcome = copy_in(helper, origin, pairs, workspace, dry_run=dry_run, supplied=supplied)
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


def parse_map(texts: list[str]) -> list[list[str]]:
    pairs = []
    for text in texts:
        if not (match := re.fullmatch(r"(.+?)=([/~.].*)", text)):
            raise BadInput("usage", f"--map {text} is not OLD=NEW.", "For example: --map /workspace=$PWD")
        old, new = (os.path.expanduser(part) for part in match.groups())
        pairs.append([old.rstrip("/\\"), os.path.abspath(new)])
    return pairs


def locate(engine: Engine, source: str, own_volume: str) -> Path | str:
    """Returns the source as a folder, or as the name of a volume."""
    folder, is_name = user_path(source), re.fullmatch(VOLUME_NAME, source)
    if is_name and engine.api.volume(source):
        if source == own_volume:
            raise BadInput("usage", f"{source} is this box's own volume.", "Name another volume, or a folder.")
        if folder.is_dir():
            hint = f"For the folder, write ./{source}. For the volume, run this from another folder."
            raise BadInput("usage", f"{source} is both a volume and a folder here.", hint)
        return source
    if not folder.is_dir():
        hint = f"See `{engine.program} volume ls`, or name a folder such as ~/.pi."
        raise BadInput("usage", f"{source} is neither a folder nor a Docker volume.", hint)
    return folder.absolute()


def copy_in(
    helper: Helper,
    source: Path | str,
    pairs: list[list[str]],
    workspace: Workspace,
    *,
    dry_run: bool,
    supplied: Supplied = NOTHING,
) -> dict[str, Any]:
    send = (
        partial(_send_volume, Helper(helper.engine, helper.image, source), pairs, supplied)
        if isinstance(source, str)
        else _folder(source, pairs, workspace, supplied)
    )
    if dry_run:
        return _stage(helper, send, dry_run=True)
    with Import(workspace.name, str(helper.volume), helper.image, dict(helper.env)).running(helper.engine) as operation:
        outcome = _stage(helper, send, dry_run=False)
        operation.record(is_staged=True)
    return outcome


def _stage(helper: Helper, send: Callable[[IO[bytes]], None], *, dry_run: bool) -> dict[str, Any]:
    place, options = (helper.reading, ["dry-run"]) if dry_run else (helper.writing, [])
    with place.stream(*place.command("transfer.stage", *options), stdin=True, bulk=True) as receiver:
        send(receiver.stdin)
        receiver.end_input()
        answer = receiver.stdout.read()
    return dict(json.loads(answer))


def _folder(
    source: Path, pairs: list[list[str]], workspace: Workspace, supplied: Supplied
) -> Callable[[IO[bytes]], None]:
    try:
        # The agent can plant links in the workspace, so there they must not lead out of the source.
        confined = workspace.agent_can_change(source)
        return Sender(str(source), pairs, BOX_HOME, confined=confined, supplied=supplied).send
    except EntryError as error:
        raise StepFailed("import", f"{source}: {error}", unchanged=True) from None


def _send_volume(source: Helper, pairs: list[list[str]], supplied: Supplied, sink: IO[bytes]) -> None:
    place = source.reading
    with place.stream(*place.command("transfer.send", json.dumps(pairs)), stdin=True, bulk=True) as sender:
        sender.stdin.write(json.dumps(supplied).encode())
        sender.end_input()
        sink.writelines(blocks(sender.stdout, f"Reading {source.volume}"))
