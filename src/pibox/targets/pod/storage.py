"""Backs up, restores and deletes a pod's claims. A backup has the workspace too, which exists nowhere else."""

import logging
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pibox.core import effects
from pibox.core.advice import advise
from pibox.core.effects import Effect
from pibox.core.errors import StepFailed
from pibox.core.paths import BOX_HOME, SIGNAL
from pibox.core.streams import BLOCK, blocks
from pibox.project.approved import ApprovedProject
from pibox.project.lock.pair import current_lock
from pibox.project.lock.update import outdated
from pibox.project.workspace import Workspace
from pibox.system import terminal
from pibox.system.terminal import Session
from pibox.targets.backups import archive, writing
from pibox.targets.pod import pushing
from pibox.targets.pod.helper import SERVICES, SWITCHING, Shell, helper, remove_helper
from pibox.targets.pod.kubectl import kubectl_for
from pibox.targets.pod.lookup import Found, find_box
from pibox.targets.pod.manifests import claim_name
from pibox.targets.pod.objects import UID, WORKSPACE, is_ours
from pibox.targets.pod.spec import PodImage, PodSpec
from pibox.targets.pod.start import require_same_project, work_in
from pibox.targets.storage import Backup, Removed, Restored
from pibox_entry.ready import FOLDER
from pibox_entry.transfer.swap import STAGED

log = logging.getLogger(__name__)
UNCHANGED = "The box's claims are unchanged."
SIGNALLABLE = f'mkdir -p {FOLDER}; true >"{FOLDER}/session-$0-$$"; exec "$@"'  # as `enter` does
# FOLDER PART: stages that part of the tar file on stdin. The files become the user's, whoever owned them.
UNPACK = f"""
mkdir -p "$0/{STAGED}"
tar -xf- -C "$0/{STAGED}" --no-same-owner --same-permissions ${{1:+"--transform=s,^$1,.,S" "$1"}}
cat >/dev/null
sync --file-system "$0"
"""


class ClaimStorage:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    def _find(self) -> Found:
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
        file = writing.destination(claim_name("home", found.name), to)
        if found.running and "data" not in found.claims:
            return _back_up(Shell(found.kubectl, found.pod_name), file, [])
        _require_idle(found, "A backup stops the pod, so that the data of its services is consistent")
        spec = _helper_spec(found, project)
        with _stopped(found), helper(found, spec) as shell:
            made = _back_up(shell, file, _services_in(shell))
            effects.report(Effect("the backup", f"The backup is in {made.file}."))
        return made

    def restore(self, project: ApprovedProject, file: Path, *, replacing: bool) -> Restored:
        effects.untouched("the claims", UNCHANGED)
        found, contents = self._find(), archive.check(file)
        parts = {BOX_HOME: contents.home_part} | ({WORKSPACE: archive.WORKSPACE_PART} if contents.has_workspace else {})
        parts |= {f"{SERVICES}/{service}": archive.SERVICE_PART + service for service in contents.services}
        home = claim_name("home", found.name)
        not_empty = StepFailed(
            "volume-not-empty",
            f"The claims of {found.name} are not empty.",
            "Nothing was changed. To back them up and then replace their contents, add --replace.",
        )
        if found.running and not replacing:
            raise not_empty
        _require_idle(found, "A restore stops the pod")
        spec, volumes = _helper_spec(found, project), ["home", "workspace", *(["data"] if contents.services else [])]
        with _stopped(found, for_good=True), helper(found, spec, creating=volumes) as shell:
            previous = None
            if not all(map(shell.is_empty, parts)):
                if not replacing:
                    raise not_empty
                previous = _safety_backup(shell, home)
            for folder, part in parts.items():
                _stage(shell, file, folder, part)
            kept = f" The old contents are in {previous.file}." if previous else ""
            effects.report(Effect("the claims", f"`{advise('up')}` finishes the restore.{kept}"))
            shell.run("touch", SWITCHING)
            shell.settle_restore()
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
            with _stopped(found, for_good=True), helper(bound, spec) as shell:
                previous = _safety_backup(shell, claim_name("home", found.name))
            effects.report(Effect("the claims", f"The claims are backed up in {previous.file}."))
        else:
            found.remove_box()
        names = {each["metadata"]["name"]: is_ours(each, found.name) for each in found.claims.values()}
        for name in (name for name, is_labelled in names.items() if not is_labelled):
            log.warning("The claim %s is kept, because it lacks pibox's labels. Delete it with kubectl.", name)
        if deleted := [name for name, is_labelled in names.items() if is_labelled]:
            found.kubectl.delete(*(f"persistentvolumeclaim/{name}" for name in deleted))
        return Removed(found.name if found.stateful_set else None, deleted, backup=previous)


def _helper_spec(found: Found, project: ApprovedProject) -> PodSpec:
    """The running box's image is known to work. Otherwise the helper gets the config's."""
    if pod := found.running:
        return PodSpec(project, found.name, pushing.image_of(pod))
    if project.config.image.from_:
        return PodSpec(project, found.name, PodImage(pushing.with_digest(project.config.image.from_)))
    if not (lock := current_lock(project)) or outdated(project, lock):
        message = "The claims can be reached only through a pod, and its image needs an up-to-date pibox.lock."
        raise StepFailed("lock-outdated", message, "Run `pibox lock`, and then this command again.")
    return PodSpec(project, found.name, pushing.pushed(project, pushing.build(project, lock).tag, None))


def _require_idle(found: Found, why: str) -> None:
    if work := work_in(found):
        hint = f"Nothing was changed. Wait for that, or end it with: {advise('down')}"
        raise StepFailed("volume-busy", f"{why}, but it is busy with `{work[0][:80]}`.", hint)


@contextmanager
def _stopped(found: Found, *, for_good: bool = False) -> Iterator[None]:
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


def _services_in(shell: Shell) -> list[str]:
    listed = shell.lines(f"[ ! -d {SERVICES} ] || ls {SERVICES}")
    return [name for name in listed if re.fullmatch(r"[a-z][a-z0-9-]{0,29}", name)]


def _safety_backup(shell: Shell, home: str) -> Backup:
    """The file is checked, because it is about to be the only copy."""
    made = _back_up(shell, writing.destination(home, None), _services_in(shell))
    archive.check(made.file)
    log.info("The claims are backed up in %s", made.file)
    return made


def _back_up(shell: Shell, file: Path, services: Sequence[str]) -> Backup:
    folders = [BOX_HOME, WORKSPACE, *(f"{SERVICES}/{service}" for service in services)]
    parts = [folder.removeprefix("/") for folder in folders]
    options = [f"--transform=s,^{parts[0]},{archive.HOME_PART},S", f"--owner={UID}", f"--group={UID}", "--totals"]
    options += ["--anchored", *(f"--exclude={part}/lost+found" for part in parts[:2])]
    tar = ["env", "LC_ALL=C", "sh", "-c", writing.TAR, "sh", " ".join(folders), *options, "-C", "/", *parts]
    with writing.new_file(file) as sink:
        for is_last in (False, False, True):
            with _streaming(shell, tar, stdout=subprocess.PIPE) as (client, errors):
                assert client.stdout
                length = writing.write(sink, blocks(client.stdout, "Backing up the claims"), 3)
                # kubectl can exit with 0 after it has lost the end of the output.
                is_fine, said = client.wait() in (0, writing.FILE_CHANGED), errors()
            if is_fine and f"Total bytes written: {length} " in said:
                break
            if (reason := re.sub(r"Total bytes written.*", "", said).strip()) and not is_fine:
                raise shell.kubectl.failure(reason)
            if is_last:
                raise StepFailed("cluster", "The connection to the pod was cut off three times. No backup was written.")
            log.info("The connection to the pod was cut off, so the backup starts again")
            sink.seek(0)
            sink.truncate()
    if client.returncode:
        writing.warn_of_changed_files()
    return Backup(file, archive.HEADER_SIZE + length, tuple(services), has_workspace=True)


def _stage(shell: Shell, file: Path, folder: str, part: str) -> None:
    with (
        archive.plain_bytes(file) as stream,
        _streaming(shell, ["sh", "-ec", UNPACK, folder, part], stdin=subprocess.PIPE) as (client, errors),
    ):
        assert client.stdin
        try:
            with client.stdin:
                client.stdin.writelines(blocks(stream, f"Restoring {part or archive.HOME_PART}"))
        except BrokenPipeError:  # its own error says why
            client.wait()
        if client.wait():
            raise shell.kubectl.failure(errors())


@contextmanager
def _streaming(
    shell: Shell, command: list[str], stdin: int = subprocess.DEVNULL, stdout: int = subprocess.DEVNULL
) -> Iterator[tuple["subprocess.Popen[bytes]", Callable[[], str]]]:
    """Yields the client, and a function that returns its stderr. The command ends with pibox, however pibox ends."""
    name, options = os.urandom(8).hex(), [] if stdin == subprocess.DEVNULL else ["--stdin"]
    argv = [*shell.prefix(*options), "sh", "-c", SIGNALLABLE, name, *command]
    session = Session(argv, False, None, [*shell.prefix(), SIGNAL, name, "END"])
    with tempfile.NamedTemporaryFile() as stderr, terminal.ending_with_us(session) as ended_by_itself:
        client = subprocess.Popen(argv, stdin=stdin, stdout=stdout, stderr=stderr, pipesize=BLOCK)
        try:
            yield client, lambda: Path(stderr.name).read_text("utf-8", "replace")
        finally:
            client.kill()
            client.wait()
        if stderr.tell() or stdout == subprocess.DEVNULL:  # a download that was cut off has not printed its total
            ended_by_itself()
