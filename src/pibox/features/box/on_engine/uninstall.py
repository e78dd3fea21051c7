"""`uninstall` on this machine's engine. Each step can be repeated, so a second run finishes an interrupted one."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pibox.command.mutex import box_mutex
from pibox.core import effects
from pibox.core.advice import advise
from pibox.core.effects import Effect
from pibox.core.errors import BadInput, StepFailed
from pibox.core.paths import cache_folder, config_folder, data_folder, has_native_install, state_folder
from pibox.features.box import removal
from pibox.features.box.on_engine import inventory
from pibox.features.data.home import storage_of
from pibox.features.data.output import backup_fields
from pibox.features.runs.records import Records, Run, transcripts_folder
from pibox.project import own_logins
from pibox.project.trust import Ask, last_approved
from pibox.project.workspace import CONFIG_NAME, Workspace, with_tilde
from pibox.system.console import Result, labelled
from pibox.system.engine import Engine, labels, owned
from pibox.targets.box.backup import Backup
from pibox.targets.container import keeper, logins, private, services, spending
from pibox.targets.container.box import Box
from pibox.targets.container.lookup import all_boxes, box_names, boxes_of, work_in

IN_DATA_FOLDER = {
    "backups": "your backups",
    "transcripts": "the transcripts of runs",
    "worktrees": "the git worktrees of named boxes",
    "keys.env": "keys from your old pi",
}


class Belongings(NamedTuple):
    """What one project has on the engine."""

    workspace: Workspace
    boxes: list[Box]
    named: list[Workspace]  # each named box that has a container, or data of services
    homes: list[str]
    data: list[str]  # of services
    others: dict[str, str]  # the volumes that are not backed up, with what they hold

    def steps(self) -> Iterator[str]:
        yield from (f"remove the box {box.name}" for box in self.boxes)
        yield from (f"back up and delete the home volume {name}" for name in self.homes)
        yield from (f"back up and delete the data of a service in {name}" for name in self.data)
        yield from (f"delete {what} in {name}, with no backup" for name, what in self.others.items())


def _belongings(workspace: Workspace, *, with_shared: bool) -> Belongings:
    """Other projects may use a volume that box.volume has named, so it counts only `with_shared`."""
    engine, volumes = workspace.engine, inventory.own_volumes(workspace.engine)
    with_data = (workspace.box_behind(each.labels.get(labels.SERVICE_DATA, "")) for each in volumes)
    names = {*box_names(workspace), *(each.box for each in with_data if each and each.box and not each.is_run)}
    named = [workspace.for_box(name) for name in sorted(names)]
    homes = [name for name in _homes_made_for(workspace) if with_shared or name == workspace.volume]
    data = [name for each in (workspace, *named) for name in services.data_volumes(engine, each.name).values()]
    others = {keeper.store_volume(workspace): "the checkpoints"}
    others |= {name: "a private folder" for each in (workspace, *named) for name in private.of_workspace(each)}
    others |= dict.fromkeys(spending.volumes_of(workspace), "the count of spending")
    others |= {run.clone: f"the clone of the run {run.name}" for run in _local_runs(workspace) if run.clone}
    present = {each.name for each in volumes}
    others = {name: what for name, what in others.items() if name in present}
    return Belongings(workspace, boxes_of(workspace), named, homes, data, others)


def _homes_made_for(workspace: Workspace) -> list[str]:
    volumes = workspace.engine.api.volumes()
    return sorted(each.name for each in volumes if each.labels.get(labels.WORKSPACE) == str(workspace.root))


def _own_projects(engine: Engine) -> list[Workspace]:
    """Other people may use the same engine. A project is this user's if their pibox has a state folder for it."""
    roots = {box.label("main") for box in all_boxes(engine)}
    for volume in engine.api.volumes():
        roots |= {volume.labels.get(label, "") for label in (labels.WORKSPACE, labels.SNAPSHOTS, labels.PRIVATE)}
    own = (root for root in map(Path, sorted(filter(None, roots))) if Workspace(root, None).state.exists())
    return [Workspace(root, root / CONFIG_NAME if os.path.lexists(root / CONFIG_NAME) else None) for root in own]


def _local_runs(workspace: Workspace) -> list[Run]:
    return [run for run in Records(workspace).all() if not run.order.place]


def _has_work_to_lose(run: Run) -> bool:
    """Whether it is still going, or its volume has something that did not come back."""
    works = [run.progress.work, *run.progress.work.modules] if run.progress.work else []
    is_whole = run.is_fetched and all(file.is_kept for work in works for file in work.left_files)
    return not run.is_settled or bool(run.clone and not is_whole)


def _require_idle(workspace: Workspace) -> None:
    root = workspace.root
    for run in filter(_has_work_to_lose, _local_runs(workspace)):
        message = f"The run {run.name} of {root} has work that is not on its branch."
        show, discard = advise("runs", run.name), advise("runs", "--discard", run.name)
        hint = f"In that folder, `{show}` says what that is. To give it up, run: {discard}"
        raise StepFailed("volume-busy", message, hint, unchanged=True)
    for box in boxes_of(workspace):
        if work := work_in(box):
            command = advise("down").for_box(box.label("box") or None)
            hint = f"Wait for that work, or end it with `{command}` in that folder."
            raise StepFailed("volume-busy", f"A box of {root} is busy with `{work[0][:80]}`.", hint, unchanged=True)


def _remove_boxes(project: Belongings) -> None:
    for workspace in (*project.named, project.workspace):
        if failure := removal.down(workspace, with_private=False).failure:
            raise failure


def _delete_volumes(project: Belongings, backups: list[Backup]) -> None:
    main = project.workspace
    shared = [(main, name) for name in project.homes if name != main.volume]
    for workspace, home in [(main, main.volume), *shared, *((each, main.volume) for each in project.named)]:
        with box_mutex(workspace):
            removed = storage_of(workspace).remove_with_volumes(last_approved(workspace).on_volume(home))
        if removed.backup:
            backups.append(removed.backup)
            files = ", ".join(str(each.file) for each in backups)
            effects.report(Effect("the uninstall", f"The backups that it has made so far are: {files}."))
    for clone in filter(None, (run.clone for run in _local_runs(main))):
        owned.remove_volume(main.engine, labels.RUN, clone)
    removal.delete_snapshots(main)


def _is_used_elsewhere(state: Path) -> bool:
    """Whether a host, a cluster or a native install may need the approvals and pins in this state folder."""
    return (state / "hosts").exists() or (state / "clusters").exists() or has_native_install()


def _states_to_delete(projects: list[Belongings], *, everything: bool) -> list[Path]:
    # A project whose shared volume stays keeps its state, which shows a later --all whose volume that is.
    states = [each.workspace.state for each in projects if each.homes == _homes_made_for(each.workspace)]
    if everything:  # the others have nothing on this engine, but may have runs or checkpoints on another
        others = (each for each in state_folder().glob("workspaces/*") if each not in states)
        states += [each for each in others if not any((*each.glob("runs/*/run.json"), *each.glob("snapshots.*")))]
    return [state for state in states if state.exists() and not _is_used_elsewhere(state)]


def _shared_steps(workspace: Workspace) -> Iterator[str]:
    if owned.has_volume(workspace.engine, labels.LOGINS, logins.volume()):
        yield f"delete your logins in {logins.volume()}, with no backup"
    if keyed := [name for name, each in own_logins.read(own_logins.file_of(workspace)).items() if each.key]:
        yield f"delete your API key for {' and '.join(keyed)}, with no backup"
    if workspace.engine.api.images(labels.IMAGE):
        yield "delete the images that pibox has built, unless another container uses them"
    if cache_folder().exists():
        yield f"delete the cache in {with_tilde(cache_folder())}"


def _delete_shared(workspace: Workspace) -> None:
    engine = workspace.engine
    own_logins.file_of(workspace).unlink(missing_ok=True)
    owned.remove_abandoned(engine)
    owned.remove_volume(engine, labels.LOGINS, logins.volume())
    owned.untag(engine, logins.tag(), keep_layers=False)
    inventory.remove_unused(engine, None, dry_run=False)
    is_needed = any(state_folder().glob("workspaces/*")) or any(own_logins.folder().glob("*.json"))
    is_needed = is_needed or has_native_install()
    for folder in (cache_folder(), data_folder() / "empty", *([] if is_needed else [state_folder()])):
        shutil.rmtree(folder, ignore_errors=True)  # what stays is named


def _left_of_project(workspace: Workspace, named: list[Workspace]) -> Iterator[str]:
    for name in (name for name in _homes_made_for(workspace) if name != workspace.volume):
        yield f"the volume {name} from box.volume, because other projects may use it too"
    yield from (f"the git worktree {with_tilde(each.folder)}" for each in named if each.worktree)
    if (transcripts := transcripts_folder(workspace, None)).exists():
        yield f"the transcripts of runs in {with_tilde(transcripts)}, and their branches"
    if workspace.state.exists() and _is_used_elsewhere(workspace.state):
        yield f"the approvals in {with_tilde(workspace.state)}, which a host, a cluster or a native install may need"
    yield "the project's own files, and pibox's images. `pibox prune` deletes the images that nothing uses"


def _left_of_all(engine: Engine) -> Iterator[str]:
    boxes, others = inventory.everything(engine)
    for box in boxes:
        yield f"{' and '.join(filter(None, [box.name, box.volume]))}, of {box.workspace}"
    yield from (f"{each.name} ({each.kind})" for each in others)
    for path in sorted(data_folder().glob("*")):
        yield f"{IN_DATA_FOLDER.get(path.name, 'files of a native install')} in {with_tilde(path)}"
    folders = {"your personal config": config_folder(), "the cache": cache_folder()}
    folders["approvals and records for other machines, other engines or a native install"] = state_folder()
    yield from (f"{what} in {with_tilde(folder)}" for what, folder in folders.items() if folder.exists())
    yield "your projects' own files, the base image, the engine's build cache, and pibox itself"


def uninstall(workspace: Workspace, ask: Ask, *, everything: bool, dry_run: bool) -> Result:
    """Removes one project, or with `everything` all of the user's projects and what they share."""
    engine = workspace.engine
    chosen = _own_projects(engine) if everything else [workspace]
    projects = [_belongings(each, with_shared=everything) for each in chosen]
    states = _states_to_delete(projects, everything=everything)
    steps = [step for project in projects for step in project.steps()]
    steps += [f"forget the approvals, pinned versions and run records in {with_tilde(state)}" for state in states]
    steps += _shared_steps(workspace) if everything else ()
    backups: list[Backup] = []
    if steps and not dry_run:
        _confirm(projects, steps, ask)
        for project in projects:  # first, because projects may share a volume
            _remove_boxes(project)
        for project in projects:
            _delete_volumes(project, backups)
        for state in states:
            shutil.rmtree(state)
        if everything:
            _delete_shared(workspace)
    if everything:
        kept = [] if dry_run else list(_left_of_all(engine))
    else:
        kept = list(_left_of_project(workspace, projects[0].named)) if steps else []
    return _result(steps, kept, backups, dry_run=dry_run)


def _confirm(projects: list[Belongings], steps: list[str], ask: Ask) -> None:
    for project in projects:
        _require_idle(project.workspace)
    answer = ask(f"{labelled(('to do', step) for step in steps)}\nGo on?")
    if answer is None:
        hint = "To see what it would delete, add --dry-run. To go on without a question, add --yes."
        raise BadInput("usage", "uninstall asks before it deletes anything, and there is no terminal.", hint)
    if not answer:
        raise StepFailed("declined", "Nothing was changed.")
    for project in projects:  # the question may have been open for long
        _require_idle(project.workspace)


def _result(steps: list[str], kept: list[str], backups: list[Backup], *, dry_run: bool) -> Result:
    rows = [("to do" if dry_run else "done", step) for step in steps]
    rows += [("backup", str(each.file)) for each in backups]
    rows += [("to keep" if dry_run else "kept", each) for each in kept]
    if backups:
        rows.append(("next", f"To get a backup's contents back, run this in its project: {advise('restore', 'FILE')}"))
    fields = {
        "removed": bool(steps) and not dry_run,
        "changes": steps,
        "kept": kept,
        **backup_fields(next(iter(backups), None)),
        "backups": [backup_fields(each)["backup"] for each in backups],
        "dry_run": dry_run,
    }
    lines = ["" if steps else "There is nothing to uninstall.", labelled(rows)]
    return Result("\n".join(filter(None, lines)), fields)
