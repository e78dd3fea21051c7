"""A command on one host, or on several side by side."""

import logging
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

from pibox import trust
from pibox.config.project import load_project
from pibox.errors import BadInput
from pibox.hosts.visit import Visit, chosen
from pibox.output.console import Result, ask
from pibox.output.host import host_result
from pibox.targets.link import Link
from pibox.work import Work, with_aim
from pibox.workspace import Workspace

log = logging.getLogger(__name__)


def on_hosts(
    workspace: Workspace, hosts: list[str], work: Work, *, sudo: bool, jobs: int | None, begun: Link | None = None
) -> Result:
    """Without `jobs`, it is one host, whose result is given as it is, and whose login may have `begun`."""

    def ask_alone(question: str) -> bool | None:
        if begun:  # ssh may be asking on the same terminal
            begun.close()
        return ask(question)

    project = load_project(workspace)
    names = chosen(project, hosts)
    is_native = {name: project.config.hosts[name].native for name in names}
    if not work.natively and (boxless := [name for name in names if is_native[name]]):
        names = [name for name in names if not is_native[name]]
        if not names or set(boxless) & set(hosts):
            raise BadInput("usage", f"{boxless[0]} is a native host, so it has no box and no volume.")
        log.info("Leaving out what is native, and has no box: %s", ", ".join(boxless))
    may_be_native = work.runs_pi and not project.config.is_confined  # else each native host refuses by itself
    trust.require_approval(project, ask_alone, native=may_be_native and any(is_native[name] for name in names))
    may_prompt = jobs is None and sys.stderr.isatty()
    visits = {name: Visit(project, name, may_prompt=may_prompt, begun=begun) for name in names}
    return _side_by_side(visits, work, sudo, jobs) if jobs else _on(visits[names[0]], work, sudo)


def _on(visit: Visit, work: Work, sudo: bool) -> Result:
    def preload() -> None:
        import_module("pibox.native.lifecycle" if visit.host.native else "pibox.box.lifecycle")
        if visit.host.native:
            import_module("pibox.native.site").code_archive()

    def step() -> Result:
        with visit.staying(sudo=sudo, makes_workspace=work.makes_workspace, meanwhile=preload) as workspace:
            return (work.natively if visit.host.native and work.natively else work.in_box)(workspace)

    return host_result(visit, with_aim(f"--host {visit.name}", step), described=work.describes_host)


def _side_by_side(visits: dict[str, Visit], work: Work, sudo: bool, jobs: int) -> Result:
    from pibox.output.fleet import Progress, fleet_result

    progress = Progress(list(visits))

    def on(name: str) -> Result:
        progress.show(name, "Logging in")
        result = _on(visits[name], work, sudo)
        progress.show(name, "Failed" if result.error else "Done")
        return result

    with progress.showing(), ThreadPoolExecutor(jobs) as pool:
        try:
            return fleet_result(dict(zip(visits, pool.map(on, visits), strict=True)))
        except KeyboardInterrupt:  # only this thread hears it. The others end when their links do
            pool.shutdown(wait=False, cancel_futures=True)
            for visit in visits.values():
                visit.remote.link.close()
            raise
