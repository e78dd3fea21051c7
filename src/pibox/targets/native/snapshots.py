"""A native install's snapshots are in pibox's data folder."""

from contextlib import AbstractContextManager, nullcontext

from pibox.project.approved import ApprovedProject
from pibox.system import conda
from pibox.targets.container.mounts import git
from pibox.targets.native.install import NativeInstall
from pibox.targets.protocol import SnapshotHelper
from pibox_entry.snapshots.scope import Scope

MAIN = "from pibox_entry.snapshots.commands import main; main()"
RESTIC = "0.18"
UNPACK = """
set -e
mkdir -p "${1%/*}"
tar -xzOf "$2" ./bin/restic >"$1.$$" && chmod 755 "$1.$$" && mv "$1.$$" "$1" || { rm -f "$1.$$"; exit 1; }
"""


class FolderSnapshots:
    def __init__(self, install: NativeInstall) -> None:
        self.install, self.folder = install, f"{install.facts.data}/pibox/snapshots"

    def scope(self, project: ApprovedProject) -> Scope:
        workspace, facts = self.install.workspace, self.install.facts
        own = self.install.machine.real_path(f"{facts.data}/pibox") or self.folder  # it may be in the workspace
        return Scope(str(workspace.folder), git.look(workspace).common, [own], facts.home, facts.agent)

    def beside_pi(self, scope: Scope, project: ApprovedProject) -> SnapshotHelper:
        store = f"{self.folder}/{self.install.workspace.name}"
        return SnapshotHelper(self.install.python_running(MAIN), store, self._restic())

    def helper(
        self, scope: Scope, project: ApprovedProject, *, writes: str = ""
    ) -> AbstractContextManager[SnapshotHelper]:
        return nullcontext(self.beside_pi(scope, project))

    def _restic(self) -> str:
        install, program = self.install, f"{self.folder}/restic-{RESTIC}"
        if not install.platform:  # conda-forge has none for this machine
            found = install.machine.run(["sh", "-c", "command -v restic"], timeout=60, check=False).text
            return found or program
        if not install.machine.real_path(program):
            archive = conda.archive("restic", install.platform, install.facts.base_library, f"restic={RESTIC}")
            install.uploads.send([archive])
            install.machine.run(["sh", "-c", UNPACK, "sh", program, install.uploads.path(archive)], timeout=300)
        return program

    def work_on(self, scope: Scope, part: str) -> str | None:
        """The helper itself notices a `pibox pi` that is running."""
        return None

    def without_writers(self, scope: Scope, part: str, project: ApprovedProject) -> AbstractContextManager[None]:
        return nullcontext()
