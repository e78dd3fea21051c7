"""Runs a command on one host, or on several side by side."""

import logging
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from pibox.cli.render.console import Result, ask
from pibox.cli.render.host import host_result
from pibox.cli.selector import Needs, Step, TargetSelector, with_aim
from pibox.core.errors import BadInput
from pibox.project import trust
from pibox.project.config.project import load_project
from pibox.project.workspace import Workspace
from pibox.system.machine.control_master import Link
from pibox.targets.hosts.host_session import Visit, chosen
from pibox.targets.kinds import target_of

log = logging.getLogger(__name__)


def on_hosts(selector: TargetSelector, workspace: Workspace, step: Step, needs: Needs, begun: Link | None) -> Result:
    """`begun` is a login to the only host that has started already."""

    def ask_alone(question: str) -> bool | None:
        if begun:  # ssh may be asking on the same terminal
            begun.close()
        return ask(question)

    project = load_project(workspace)
    names = chosen(project, list(selector.hosts))
    native = [name for name in names if project.config.hosts[name].native]
    if needs.container and native:
        names = [name for name in names if name not in native]
        if not names or set(native) & set(selector.hosts):
            raise BadInput("usage", f"{native[0]} is a native host, so it has no box and no volume.")
        log.info("Skipping the native hosts, which have no box: %s", ", ".join(native))
    # With [seal] or box.hide, each native host refuses by itself.
    runs_natively = bool(native) and needs.runs_pi and not needs.container and not project.config.is_confined
    trust.require_approval(project, ask_alone, native=runs_natively)
    may_prompt = not selector.is_several and sys.stderr.isatty()
    visits = [Visit(project, name, may_prompt=may_prompt, begun=begun) for name in names]

    def on(visit: Visit) -> Result:
        def preload() -> None:
            target_of(workspace._replace(native=visit.host.native))

        def work() -> Result:
            with visit.staying(sudo=selector.sudo, makes_workspace=needs.folder, meanwhile=preload) as there:
                return step(there)

        return host_result(visit, with_aim(f"--host {visit.name}", work), described=needs.host_summary)

    return _side_by_side(visits, on, selector.jobs) if selector.is_several else on(visits[0])


def _side_by_side(visits: list[Visit], on: Callable[[Visit], Result], jobs: int) -> Result:
    from pibox.cli.render.fleet import Progress, fleet_result

    progress = Progress([visit.name for visit in visits])

    def with_progress(visit: Visit) -> tuple[str, Result]:
        progress.show(visit.name, "Logging in")
        result = on(visit)
        progress.show(visit.name, "Failed" if result.error else "Done")
        return visit.name, result

    with progress.showing(), ThreadPoolExecutor(jobs) as pool:
        try:
            return fleet_result(dict(pool.map(with_progress, visits)))
        except KeyboardInterrupt:  # only this thread gets it. The others end when their connections close
            pool.shutdown(wait=False, cancel_futures=True)
            for visit in visits:
                visit.remote.link.close()
            raise
