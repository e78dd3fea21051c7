"""Backs up, restores and deletes a pod's claims. A backup has the workspace too, which exists nowhere else."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pibox.core import effects
from pibox.core.advice import advise
from pibox.core.effects import Effect
from pibox.core.errors import StepFailed
from pibox.core.paths import BOX_HOME, SIGNAL
from pibox.features.data.storage import Removed, Restored
from pibox.project.approved import ApprovedProject
from pibox.project.lock.pair import current_lock
from pibox.project.lock.update import outdated
from pibox.project.workspace import Workspace
from pibox.system import terminal
from pibox.system.exec import Exec, OtherProtocol
from pibox.system.terminal import Session
from pibox.targets.box import archive, backup
from pibox.targets.box.backup import Backup
from pibox.targets.pod import pushing
from pibox.targets.pod.helper import SWITCHING, finish_restore, helper, parts_in, remove_helper
from pibox.targets.pod.kubectl import UID, WORKSPACE, is_ours, kubectl_for
from pibox.targets.pod.lookup import BoxResources, find_box
from pibox.targets.pod.spec import PodImage, PodSpec, claim_name
from pibox.targets.pod.start import require_same_project, work_in
from pibox_entry.ready import FOLDER

log = logging.getLogger(__name__)
UNCHANGED = "The box's claims are unchanged."
SIGNALLABLE = f'mkdir -p {FOLDER}; true >"{FOLDER}/session-$0-$$"; exec "$@"'  # as `enter` does


class ClaimStorage:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    def _find(self) -> BoxResources:
        require_same_project(found := find_box(kubectl_for(self.workspace), self.workspace), self.workspace)
        return found

    def home(self, project: ApprovedProject) -> str:
        return claim_name("home", self._find().name)

    def backup_needs_mutex(self, project: ApprovedProject) -> bool:
        return True

    def has_snapshots(self) -> bool:
        return False

    def back_up(self, project: ApprovedProject, to: str | None) -> Backup:
        if not (found := self._find()).claims:
            raise StepFailed("no-volume", f"The box {found.name} has no claims.", f"`{advise('up')}` creates them.")
        file = backup.destination(project.machine, claim_name("home", found.name), to)
        if found.running and "data" not in found.claims:
            return backup.back_up(_source(found.exec), file)
        _require_idle(found, "A backup stops the pod, so that the data of its services is consistent")
        spec = _helper_spec(found, project)
        with _stopped(found), helper(found, spec) as box:
            made = backup.back_up(_source(box), file)
            effects.report(Effect("the backup", f"The backup is in {made.file}."))
        return made

    def restore(self, project: ApprovedProject, file: Path, *, replacing: bool) -> Restored:
        effects.untouched("the claims", UNCHANGED)
        found, contents = self._find(), archive.check(file)
        parts = backup.Parts(contents.services, contents.has_workspace)
        home = claim_name("home", found.name)
        not_empty = StepFailed(
            "volume-not-empty",
            f"The claims of {found.name} are not empty.",
            "To back them up and then replace their contents, add --replace.",
            unchanged=True,
        )
        if found.running and not replacing:
            raise not_empty
        _require_idle(found, "A restore stops the pod")
        spec, volumes = _helper_spec(found, project), ["home", "workspace", *(["data"] if contents.services else [])]
        with _stopped(found, for_good=True), helper(found, spec, creating=volumes) as box:
            previous = None
            if backup.with_files(box, parts.folders):
                if not replacing:
                    raise not_empty
                previous = _safety_backup(box, home)
            backup.stage(_ending_with_us(box), file, contents, parts, {})
            kept = f" The old contents are in {previous.file}." if previous else ""
            effects.report(Effect("the claims", f"`{advise('up')}` finishes the restore.{kept}"))
            box.run("touch", SWITCHING)
            finish_restore(box, parts.folders)
            effects.report(Effect("the claims", f"The backup was restored.{kept}"))
        return Restored(home, contents.members, previous, contents.services, contents.has_workspace)

    def work(self) -> list[str]:
        return work_in(self._find())

    def remove_box(self, project: ApprovedProject, *, with_private: bool) -> Removed:
        found = self._find()
        failure = found.remove_box()
        remove_helper(found)
        kept = {"workspace": "The workspace", "data": "The data of the services"}
        others = {what: claim_name(volume, found.name) for volume, what in kept.items() if volume in found.claims}
        return Removed(
            found.name if found.stateful_set else None, [], claim_name("home", found.name), others, failure=failure
        )

    def remove_with_volumes(self, project: ApprovedProject) -> Removed:
        effects.untouched("the claims", UNCHANGED)
        found, previous = self._find(), None
        # A claim that never got a volume holds nothing, and no pod could mount it.
        bound = found._replace(
            claims={name: each for name, each in found.claims.items() if each["spec"].get("volumeName")}
        )
        if bound.claims:
            spec = _helper_spec(found, project)
            with _stopped(found, for_good=True), helper(bound, spec) as box:
                previous = _safety_backup(box, claim_name("home", found.name))
            effects.report(Effect("the claims", f"The claims are backed up in {previous.file}."))
        else:
            found.remove_box()
        names = {each["metadata"]["name"]: is_ours(each, found.name) for each in found.claims.values()}
        for name in (name for name, is_labelled in names.items() if not is_labelled):
            log.warning("The claim %s is kept, because it lacks pibox's labels. Delete it with kubectl.", name)
        if deleted := [name for name, is_labelled in names.items() if is_labelled]:
            found.kubectl.delete(*(f"persistentvolumeclaim/{name}" for name in deleted))
        return Removed(found.name if found.stateful_set else None, deleted, backup=previous)


def _helper_spec(found: BoxResources, project: ApprovedProject) -> PodSpec:
    """The running box's image is known to work. Otherwise the helper gets the config's."""
    if (pod := found.running) and _speaks_our_protocol(found):
        return PodSpec(project, found.name, pushing.image_of(pod))
    if project.config.image.from_:
        return PodSpec(project, found.name, PodImage(pushing.with_digest(project.engine, project.config.image.from_)))
    if not (lock := current_lock(project)) or outdated(project, lock):
        message = "The claims can be reached only through a pod, and its image needs an up-to-date pibox.lock."
        raise StepFailed("lock-outdated", message, "Run `pibox lock`, and then this command again.")
    return PodSpec(project, found.name, pushing.pushed(project, pushing.build(project, lock).tag, None))


def _speaks_our_protocol(found: BoxResources) -> bool:
    with suppress(OtherProtocol):
        return not backup.with_files(found.exec, [])
    return False


def _require_idle(found: BoxResources, why: str) -> None:
    if work := work_in(found):
        hint = f"Wait for that, or end it with: {advise('down')}"
        raise StepFailed("volume-busy", f"{why}, but it is busy with `{work[0][:80]}`.", hint, unchanged=True)


@contextmanager
def _stopped(found: BoxResources, *, for_good: bool = False) -> Iterator[None]:
    """Removes the box. It returns after the block, unless that was to stop it `for_good`."""
    if found.stateful_set:
        effects.report(Effect("the box", f"The box was stopped. To start it, run: {advise('up')}"))
    failure = found.remove_box()
    try:
        if failure:
            raise failure
        yield
    finally:
        if found.stateful_set and not for_good:
            found.put_back()
            effects.report(Effect("the box", "The box is being started again.", is_news=False))


def _source(box: Exec) -> backup.BackupSource:
    options = [f"--owner={UID}", f"--group={UID}", "--anchored"]
    options += [f"--exclude={folder}/lost+found" for folder in (BOX_HOME, WORKSPACE)]
    return backup.BackupSource(_ending_with_us(box), parts_in(box), "the claims", options)


def _safety_backup(box: Exec, home: str) -> Backup:
    return backup.safety_backup(_source(box), backup.destination(box.machine, home, None))


def _ending_with_us(box: Exec) -> Exec:
    """Kubernetes keeps a command running when its client dies. These end with pibox, however pibox ends."""

    @contextmanager
    def watched() -> Iterator[Exec]:
        name = os.urandom(8).hex()
        with terminal.ending_with_us(Session(box.machine, [], False, None, box.argv(SIGNAL, name, "END"))):
            yield box.within("sh", "-c", SIGNALLABLE, name)

    return box._replace(for_each_command=watched)
