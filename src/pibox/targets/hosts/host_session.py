"""One command's connection to a host."""

import difflib
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pibox.core.errors import BadInput, StepFailed
from pibox.project.approved import ApprovedProject
from pibox.project.workspace import RemotePaths, Workspace, covered_by
from pibox.system.machine import prerequisites
from pibox.system.machine.control_master import ControlMaster
from pibox.system.machine.facts import gather_facts
from pibox.system.machine.ssh import Remote
from pibox.system.machine.uploads import disk_full

log = logging.getLogger(__name__)
ALL = "all"
DEFAULT_FOLDER = "~/pibox-workspaces"


def chosen(known: list[str], names: list[str]) -> list[str]:
    for name in names:
        if name not in known and (name != ALL or not known):
            near = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {near[0]}?" if near else f"The hosts are: {', '.join(known)}" if known else ""
            table = "[hosts.NAME]" if name == ALL else f"[hosts.{name}]"
            raise BadInput(
                "usage", f"pibox.toml has no {table}.", hint or f'Add {table} to it, with ssh = "user@host".'
            )
    return known if ALL in names else list(dict.fromkeys(names))


class HostSession:
    def __init__(self, project: ApprovedProject, name: str, *, may_prompt: bool) -> None:
        self.project, self.name, self.host = project, name, project.config.hosts[name]
        self.remote = Remote(ControlMaster(name, self.host.ssh or name, self._ssh_config(), may_prompt=may_prompt))

    def _ssh_config(self) -> Path | None:
        if not self.host.ssh_config:
            return None
        file, key = self.project.host_path(self.host.ssh_config), ["hosts", self.name, "ssh_config"]
        if self.project.workspace.agent_can_change(file):
            raise self.project.refusal(key, "is inside the workspace, where the agent could make it run any program")
        if not file.is_file():
            raise self.project.refusal(key, f"names {file}, which is not a file")
        return file

    @contextmanager
    def connected(self, *, sudo: bool, makes_workspace: bool, meanwhile: Callable[[], object]) -> Iterator[Workspace]:
        """Logs in, and yields the workspace on the host. `meanwhile` runs during the login."""
        try:
            self.remote.master.start()
            meanwhile()
            self._gather_facts()
            self._require_prerequisites(sudo)
            self._check_workspace(makes_workspace)
            facts = self.remote.facts
            folder, home, data = Path(facts.workspace), Path(facts.home), Path(facts.data, "pibox")
            remote = RemotePaths(self.name, self.remote, folder, facts.folder_id, home, data)
            yield self.project.workspace._replace(remote=remote, native=self.host.native)
        finally:
            self.remote.master.close()

    def _gather_facts(self) -> None:
        folder = self.host.workspace or f"{DEFAULT_FOLDER}/{self.project.workspace.root.name}"
        self.remote.facts = gather_facts(self.remote, folder, engine=not self.host.native)

    def _require_prerequisites(self, sudo: bool) -> None:
        tried: list[prerequisites.Prerequisite] = []
        while prerequisite := prerequisites.first_missing(self.remote.facts, native=self.host.native):
            if not sudo or not prerequisite.commands or prerequisite in tried:
                raise prerequisite.refusal(self.remote)
            prerequisites.install_as_root(prerequisite, self.remote)
            tried.append(prerequisite)
            if prerequisite.code == "engine-denied":  # a new group applies only from the next login
                self.remote.master.close()
                self.remote.master.start(anew=True)
            self._gather_facts()

    def _check_workspace(self, make: bool) -> None:
        folder, home = self.remote.facts.workspace, self.remote.facts.home
        if not self.host.native:
            homes = {home, self.remote.real_path(home) or home} if self.host.workspace else ()
            held = (
                "the home directory" if any(Path(each).is_relative_to(folder) for each in homes) else covered_by(folder)
            )
            if held:
                raise self.project.refusal(["hosts", self.name, "workspace"], f"is {folder}, which contains {held}")
        if make and not self.remote.facts.folder_id:
            done = self.remote.run(["mkdir", "-p", folder], timeout=60, check=False)
            if done.status:
                output = done.stderr_tail
                if "No space left" in output:
                    raise disk_full(self.remote, f"{folder} cannot be made.")
                raise StepFailed("workspace", f"The workspace on {self.name} cannot be made: {output}")
            log.info(
                "Created the empty workspace %s. pibox does not copy your project there, so use git or rsync", folder
            )
            self._gather_facts()
