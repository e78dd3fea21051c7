"""Runs a command on one host, or on several side by side."""

import logging
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from pibox.cli.render.console import Result, ask, outcome
from pibox.cli.render.host import host_result
from pibox.cli.selector import Needs, Step, TargetSelector
from pibox.core import advice
from pibox.core.errors import BadInput
from pibox.project import trust
from pibox.project.approved import ApprovedProject
from pibox.project.workspace import Workspace
from pibox.targets.hosts.host_session import HostSession, chosen
from pibox.targets.kinds import target_of

log = logging.getLogger(__name__)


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
    from pibox.cli.render.fleet import fleet_result
    from pibox.cli.render.progress import Progress

    progress = Progress([host_session.name for host_session in host_sessions], lambda: advice.selected().host or "")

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
