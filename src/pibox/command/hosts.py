"""Runs a command on one host, or on several side by side."""

import difflib
import logging
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from pibox.command.selector import Needs, Step, TargetSelector
from pibox.core import advice
from pibox.core.errors import BadInput, StepFailed
from pibox.project import trust
from pibox.project.approved import ApprovedProject
from pibox.project.workspace import RemotePaths, Workspace, covered_by
from pibox.system.console import Result, ask, labelled, outcome
from pibox.system.machine import prerequisites
from pibox.system.machine.facts import gather_facts
from pibox.system.machine.ssh import ControlMaster, Remote
from pibox.system.machine.uploads import disk_full
from pibox.targets.diagnosis import DISK_LOW
from pibox.targets.kinds import target_of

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


def on_hosts(selector: TargetSelector, workspace: Workspace, step: Step, needs: Needs) -> Result:
    """Runs `step` on the selected hosts."""
    project = trust.as_written(workspace) if needs.config else trust.last_approved(workspace)
    names = chosen(list(project.config.hosts), list(selector.hosts))
    native = [name for name in names if project.config.hosts[name].native]
    if needs.container and native:
        names = [name for name in names if name not in native]
        if not names or set(native) & set(selector.hosts):
            raise BadInput("usage", f"{native[0]} is a native host, so it has no box and no volume.")
        log.info("Skipping the native hosts, which have no box: %s", ", ".join(native))
    # With a config that needs a container, each native host refuses by itself.
    runs_natively = bool(native) and needs.runs_pi and not needs.container and not project.config.needs_container
    approved = (
        project if isinstance(project, ApprovedProject) else trust.require_approval(project, ask, native=runs_natively)
    )
    may_prompt = not selector.is_several and sys.stderr.isatty()
    host_sessions = [HostSession(approved, name, may_prompt=may_prompt) for name in names]

    def on(host_session: HostSession) -> Result:
        def preload() -> None:
            target_of(workspace._replace(native=host_session.host.native))

        def work() -> Result:
            with host_session.connected(sudo=selector.sudo, makes_workspace=needs.folder, meanwhile=preload) as there:
                return step(there)

        with advice.selecting(advice.Selection(host=host_session.name)):
            return host_result(host_session, outcome(work), described=needs.host_summary)

    return _side_by_side(host_sessions, on, selector.jobs) if selector.is_several else on(host_sessions[0])


def _side_by_side(host_sessions: list[HostSession], on: Callable[[HostSession], Result], jobs: int) -> Result:
    from pibox.command.hosts_table import fleet_result
    from pibox.system.tables import LiveLines

    progress = LiveLines([host_session.name for host_session in host_sessions], lambda: advice.selected().host or "")

    def with_progress(host_session: HostSession) -> tuple[str, Result]:
        progress.show(host_session.name, "Logging in")
        result = on(host_session)
        progress.show(host_session.name, "Failed" if result.error else "Done")
        return host_session.name, result

    with progress.showing(), ThreadPoolExecutor(jobs) as pool:
        try:
            return fleet_result(dict(pool.map(with_progress, host_sessions)))
        except KeyboardInterrupt:  # only this thread gets it. The others end when their connections close
            pool.shutdown(wait=False, cancel_futures=True)
            for host_session in host_sessions:
                host_session.remote.master.close()
            raise


def host_result(host_session: HostSession, result: Result, *, described: bool) -> Result:
    host: dict[str, object] = {"name": host_session.name, "native": host_session.host.native}
    rows: list[tuple[str, str]] = []
    if facts := getattr(host_session.remote, "facts", None):
        engine = facts.engine if facts.engine[:1].isdigit() else None
        host |= {"system": facts.system, "architecture": facts.architecture, "user": facts.user}
        host |= {
            "python": facts.python_version,
            "engine": engine,
            "free_bytes": facts.free if facts.free >= 0 else None,
        }
        has = [f"Python {facts.python_version}" if facts.python_version else "no Python"]
        has += [] if host_session.host.native else [f"Docker {engine}" if engine else "no engine"]
        has += [f"{facts.free / 2**30:.1f} GiB free"] if facts.free >= 0 else []
        rows = [("host", ", ".join([f"{host_session.name}: {facts.system}", facts.architecture, *has]))]
        if not host_session.host.native and 0 <= facts.free < DISK_LOW:
            rows.append(("note", "The engine's disk is nearly full. A first build takes about 2 GiB."))
    fields = {"host": host, **(result.fields or {})}
    if host_session.project.config.ssh.is_used and not host_session.host.native:
        fields["not_applied"] = ["ssh"]
        rows.append(("note", "[ssh] is ignored on a host, because it names keys on this machine."))
    text = "\n".join(filter(None, [labelled(rows) if described else "", result.text]))
    return result._replace(text=text, fields=fields)
